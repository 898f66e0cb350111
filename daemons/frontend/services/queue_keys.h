#pragma once

#include <cstdint>
#include <string>

#include "proto/etcd/kv.pb.h"

// The keys of Lock and Election. Contenders for a name each put a key under "<name>/", attached to
// their lease, and the key that was created first holds it.
namespace bulkhead::frontend {

std::string QueueKey(const std::string& name, int64_t lease);

// The one key of the queue that is first (ASCEND) or last (DESCEND) by creation.
etcdserverpb::RangeRequest EndOfQueue(const std::string& name,
                                      etcdserverpb::RangeRequest::SortOrder order);
// A transaction that succeeds if `key` was created at `revision`; at 0, if it does not exist.
etcdserverpb::TxnRequest IfCreatedAt(const std::string& key, int64_t revision);
// A transaction that succeeds if `key` was last written at `revision`.
etcdserverpb::TxnRequest IfModifiedAt(const std::string& key, int64_t revision);

}  // namespace bulkhead::frontend
