#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/request/validation.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;
using ipcpb::Query;

Route ReadRoute(bool serializable) {
  return serializable ? Route::kLocalQuery : Route::kLinearRead;
}

absl::Status Range(Unary& unary, const pb::RangeRequest& request, std::string_view bytes) {
  if (unary.context().member.role().is_learner != 0 && !request.serializable())
    return errors::kNotForLearner;
  RETURN_IF_ERROR(Validate(request));
  return unary.Ask(ReadRoute(request.serializable()), Query::kRangeFieldNumber, bytes);
}

absl::Status RangeStream(Unary& unary, const pb::RangeRequest& request, std::string_view bytes) {
  RETURN_IF_ERROR(ValidateForStream(request));
  return unary.Ask(ReadRoute(request.serializable()), Query::kRangeStreamFieldNumber, bytes);
}

absl::Status Put(Unary& unary, const pb::PutRequest& request, std::string_view bytes) {
  if (!unary.FitsQuota(QuotaCost(request))) return unary.RefuseForSpace();
  RETURN_IF_ERROR(Validate(request));
  return unary.Propose(Entry::kPutFieldNumber, bytes);
}

absl::Status DeleteRange(Unary& unary, const pb::DeleteRangeRequest& request,
                         std::string_view bytes) {
  RETURN_IF_ERROR(Validate(request));
  return unary.Propose(Entry::kDeleteRangeFieldNumber, bytes);
}

absl::Status Txn(Unary& unary, const pb::TxnRequest& request, std::string_view bytes) {
  if (!unary.FitsQuota(QuotaCost(request))) return unary.RefuseForSpace();
  RETURN_IF_ERROR(Validate(request, unary.context().config.max_txn_ops));
  const TxnKind kind = Classify(request);
  if (kind == TxnKind::kWrite) {
    unary.ReportIfInDoubt();
    return unary.Propose(Entry::kTxnFieldNumber, bytes);
  }
  return unary.Ask(ReadRoute(kind == TxnKind::kSerializableRead), Query::kTxnFieldNumber, bytes);
}

}  // namespace

void AddKvService(Methods& methods) {
  const std::string service = "/etcdserverpb.KV/";
  AddUnary<pb::RangeRequest>(methods, service + "Range", Range, OnLearner::kServe);
  AddUnary<pb::RangeRequest>(methods, service + "RangeStream", RangeStream);
  AddUnary<pb::PutRequest>(methods, service + "Put", Put);
  AddUnary<pb::DeleteRangeRequest>(methods, service + "DeleteRange", DeleteRange);
  AddUnary<pb::TxnRequest>(methods, service + "Txn", Txn);
  AddRelay<pb::CompactionRequest>(methods, service + "Compact", Route::kPropose,
                                  Entry::kCompactionFieldNumber);
}

}  // namespace bulkhead::frontend
