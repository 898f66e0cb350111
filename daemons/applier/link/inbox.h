#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <string>
#include <vector>

#include "shared/ipc/port.h"

namespace bulkhead::applier {

// Raft's messages that the applier has not had time for yet, in order. They are taken off the ring
// all the same, so that a lease's renewal can be found among them and answered first.
class Inbox {
 public:
  // Past this, messages are left in the ring.
  static constexpr size_t kBytesMax = 16 << 20;

  // What a waiting message could do to the answer to a later renewal.
  struct Effect {
    bool on_every_lease = false;
    std::vector<int64_t> leases;
  };

  struct Item {
    ipc::Message View() const { return {type, header, payload}; }

    ipc::Type type{};
    std::string header;
    std::string payload;
    Effect effect;
  };

  // With `checks_permissions`, a put has an effect on its lease too, since a caller may renew a
  // lease only if it may write all the lease's keys.
  static Effect EffectOf(const ipc::Message& message, bool checks_permissions);

  bool empty() const { return items_.empty(); }
  bool full() const { return bytes_ >= kBytesMax; }
  // Whether a waiting message could change the answer to this lease's renewal.
  bool Affects(int64_t lease) const { return AffectsEveryLease() || affecting_.contains(lease); }
  bool AffectsEveryLease() const { return affecting_all_ > 0; }

  void Push(const ipc::Message& message, Effect effect);
  Item Pop();
  void Clear() { *this = {}; }

 private:
  std::deque<Item> items_;
  size_t bytes_ = 0;
  size_t affecting_all_ = 0;
  absl::flat_hash_map<int64_t, size_t> affecting_;  // A count of messages for each lease.
};

}  // namespace bulkhead::applier
