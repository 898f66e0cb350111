#pragma once

#include <absl/status/status.h>

#include "proto/etcd/kv.pb.h"

// What can be said of a KV request without looking at the store. Errors come in etcd's order.
namespace bulkhead::frontend {

absl::Status Validate(const etcdserverpb::RangeRequest& request);
absl::Status ValidateForStream(const etcdserverpb::RangeRequest& request);
absl::Status Validate(const etcdserverpb::PutRequest& request);
absl::Status Validate(const etcdserverpb::DeleteRangeRequest& request);
absl::Status Validate(const etcdserverpb::TxnRequest& request, uint64_t max_txn_ops);

// What a request counts against the quota.
uint64_t QuotaCost(const etcdserverpb::PutRequest& request);
uint64_t QuotaCost(const etcdserverpb::TxnRequest& request);

enum class TxnKind : uint8_t { kWrite, kLinearRead, kSerializableRead };
TxnKind Classify(const etcdserverpb::TxnRequest& request);

}  // namespace bulkhead::frontend
