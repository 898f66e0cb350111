#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>

#include <vector>

#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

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
  const absl::flat_hash_map<int64_t, Lease>& all() const { return leases_; }

  // In order, since the last BeginEntry.
  const std::vector<Update>& updates() const { return updates_; }
  void BeginEntry() { updates_.clear(); }

  absl::Status Grant(int64_t id, int64_t ttl, uint64_t index);
  // Deletes its keys, in a revision of their own.
  absl::Status Revoke(int64_t id);
  // Ignored for a lease granted after `applied_index`, which has reused the id of the lease that
  // was meant. An `applied_index` of 0 turns this check off.
  void Checkpoint(int64_t id, int64_t remaining_ttl, uint64_t applied_index);
  // Hashes only the ids, because each etcd member raises a TTL to its own minimum.
  uint64_t Hash() const;

 private:
  Store& store_;
  std::vector<Update> updates_;
  absl::flat_hash_map<int64_t, Lease> leases_;
};

}  // namespace bulkhead::applier
