#pragma once

#include <cstdint>
#include <string_view>

namespace bulkhead::applier {

// Derives the id of a cluster that is restored from a snapshot. Raft assumes that the members'
// first stores are equal, and never compares them. So the id depends on all that a restored store
// holds, and members that were restored differently refuse each other. Every release must derive
// the same id.
class RestoredClusterId {
 public:
  // Each row of etcd's database, in order.
  void AddRow(std::string_view bucket, std::string_view key, std::string_view value);
  void AddNumber(uint64_t number);
  // `founders_id` is the id that etcd derives from the members.
  uint64_t Finish(uint64_t founders_id) const;

 private:
  uint64_t hash_ = 0;
};

}  // namespace bulkhead::applier
