#pragma once

#include <absl/container/btree_map.h>
#include <absl/status/status.h>

#include <vector>

#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Leases by id, with a running hash of the ids. It is a tree, because a hash table of millions
// would pause to grow, and could not be walked a slice at a time.
class LeaseTable {
 public:
  using Map = absl::btree_map<int64_t, Lease>;

  const Map& map() const { return map_; }
  uint64_t hash() const { return hash_; }
  bool contains(int64_t id) const { return map_.contains(id); }
  Lease* Find(int64_t id);

  // Returns false if the id is taken.
  bool insert(int64_t id, const Lease& lease);
  size_t erase(int64_t id);

 private:
  Map map_;
  uint64_t hash_ = 0;
};

// The leases that exist: replicated state, which knows no clock. All of them are also in memory.
class Leases {
 public:
  // What the current entry did to a lease. The leader's LeaseKeeper follows these.
  struct Update {
    enum class Kind : uint8_t { kGranted, kRevoked, kCheckpointed };

    Kind kind{};
    int64_t id = 0;
    Lease lease;  // After the update. Empty for a revocation.
  };

  explicit Leases(Store& store) : store_(store) {}

  void Load();

  // Lasts until the next change.
  const Lease* Find(int64_t id) const;
  const LeaseTable::Map& all() const { return leases_.map(); }

  // In order, since the last BeginEntry.
  const std::vector<Update>& updates() const { return updates_; }
  void BeginEntry() { updates_.clear(); }

  absl::Status Grant(int64_t id, int64_t ttl, uint64_t index);
  // Adds a lease that exists to those that the current entry revokes. The entry becomes a long one.
  void BeginRevoking(int64_t id);
  // Deletes the keys of each, in a revision of their own, and then the leases. Returns false if the
  // budget ran out first.
  bool Revoke(Budget& budget);

  // Ignored for a lease granted after `applied_index`, which has reused the id of the lease that
  // was meant. An `applied_index` of 0 turns this check off.
  void Checkpoint(int64_t id, int64_t remaining_ttl, uint64_t applied_index);
  // Hashes only the ids, because each etcd member raises a TTL to its own minimum.
  uint64_t Hash() const { return leases_.hash(); }

 private:
  Store& store_;
  std::vector<Update> updates_;
  std::vector<int64_t> revoking_;
  size_t emptied_ = 0;    // So many of those have lost their keys.
  std::string next_key_;  // Of the next.
  LeaseTable leases_;
};

}  // namespace bulkhead::applier
