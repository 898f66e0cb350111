#pragma once

#include <algorithm>

#include "proto/etcd/kv.pb.h"

namespace bulkhead {

// Whether any branch, at any depth, has an operation of this kind.
inline bool HasOp(const etcdserverpb::TxnRequest& request,
                  etcdserverpb::RequestOp::RequestCase kind) {
  const auto is_or_has = [kind](const etcdserverpb::RequestOp& op) {
    return op.request_case() == kind || (op.has_request_txn() && HasOp(op.request_txn(), kind));
  };
  return std::ranges::any_of(request.success(), is_or_has) ||
         std::ranges::any_of(request.failure(), is_or_has);
}

}  // namespace bulkhead
