#include "daemons/applier/etcd/dialect.h"

#include <algorithm>

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

void RemoveOps(pb::TxnRequest& request, pb::RequestOp::RequestCase kind) {
  const auto is_of_kind = [kind](const pb::RequestOp& op) { return op.request_case() == kind; };
  for (auto* branch : {request.mutable_success(), request.mutable_failure()}) {
    branch->erase(std::remove_if(branch->begin(), branch->end(), is_of_kind), branch->end());
  }
}

}  // namespace

pb::TxnRequest WithoutRanges(pb::TxnRequest request) {
  RemoveOps(request, pb::RequestOp::kRequestRange);
  return request;
}

pb::TxnRequest CheckedPart(pb::TxnRequest request) {
  RemoveOps(request, pb::RequestOp::kRequestTxn);
  for (auto* branch : {request.mutable_success(), request.mutable_failure()}) {
    for (pb::RequestOp& op : *branch) {
      if (!op.has_request_put()) continue;
      op.mutable_request_put()->clear_lease();
      op.mutable_request_put()->clear_prev_kv();
    }
  }
  return request;
}

}  // namespace bulkhead::applier
