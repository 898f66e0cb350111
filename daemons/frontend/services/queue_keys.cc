#include "daemons/frontend/services/queue_keys.h"

#include <absl/strings/str_cat.h>

namespace bulkhead::frontend {

namespace pb = etcdserverpb;

std::string QueueKey(const std::string& name, int64_t lease) {
  const auto bits = static_cast<uint64_t>(lease);
  return absl::StrCat(name, lease < 0 ? "/-" : "/", absl::Hex(lease < 0 ? -bits : bits));
}

pb::RangeRequest EndOfQueue(const std::string& name, pb::RangeRequest::SortOrder order) {
  pb::RangeRequest request;
  request.set_key(name + '/');
  request.set_range_end(name + static_cast<char>('/' + 1));
  request.set_sort_target(pb::RangeRequest::CREATE);
  request.set_sort_order(order);
  request.set_limit(1);
  return request;
}

pb::TxnRequest IfCreatedAt(const std::string& key, int64_t revision) {
  pb::TxnRequest txn;
  pb::Compare& compare = *txn.add_compare();
  compare.set_target(pb::Compare::CREATE);
  compare.set_key(key);
  compare.set_create_revision(revision);
  return txn;
}

pb::TxnRequest IfModifiedAt(const std::string& key, int64_t revision) {
  pb::TxnRequest txn;
  pb::Compare& compare = *txn.add_compare();
  compare.set_target(pb::Compare::MOD);
  compare.set_key(key);
  compare.set_mod_revision(revision);
  return txn;
}

}  // namespace bulkhead::frontend
