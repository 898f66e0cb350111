#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <optional>
#include <utility>
#include <vector>

#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/state/leases.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// Keeps lease deadlines, which only the leader has: it renews, reports, checkpoints and expires
// leases.
//
// Before it expires a lease, the keeper proposes a barrier, an entry with no effect, and waits
// until that is applied. Renewals come from Raft in the same queue as entries. So however long the
// applier was stalled or behind, the renewals that were waiting are served before the expiry.
class LeaseKeeper {
 public:
  struct Call {
    enum class Kind : uint8_t { kKeepAlive, kTimeToLive, kTimeToLiveWithKeys };

    ipc::RoutedQuery from{};
    Kind kind{};
    int64_t id = 0;
  };

  // `session` must differ from that of every earlier applier.
  LeaseKeeper(Host& host, const Config& config, uint64_t session, Store& store,
              const Leases& leases, const RaftLink& raft);

  // Whether this member leads, and has applied all that its predecessors can have proposed.
  bool active() const { return active_; }

  void OnRole();
  // After each entry. The token is that of a barrier, or 0.
  void OnApplied(uint64_t barrier_token);
  void OnLoaded();

  // Answers the call, holds it for later, or drops it. The front end repeats a dropped call.
  void OnCall(const Call& call);

  // Soonest deadline first, or by id where there are no deadlines.
  std::vector<int64_t> List() const;

  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now);

 private:
  struct Tracked {
    TimePoint deadline;  // Once expired: when to propose the expiry again.
    bool expired = false;
    // A checkpoint is, or may yet be, in the log. It must be cleared before a renewal is confirmed,
    // or the next leader would cut the lease short.
    bool checkpointed = false;
    TimePoint clear_again_at = TimePoint::min();
  };

  struct Barrier {
    uint64_t token = 0;
    TimePoint first_proposed;
    TimePoint propose_at;
  };

  void OnUpdate(const Leases::Update& update);
  void OnGranted(int64_t id, const Lease& lease);
  void OnRevoked(int64_t id);
  void OnCheckpointed(int64_t id, const Lease& lease);

  void UpdateActive();
  void Deactivate();
  void Track(int64_t id, const Lease& lease, TimePoint start);
  void SetDeadline(int64_t id, Tracked& tracked, TimePoint deadline);

  // These return false if the call must wait.
  bool Serve(const Call& call);
  bool Renew(int64_t id, std::string& response);
  void Describe(const Call& call, std::string& response);

  TimePoint TickBarrier(TimePoint now);
  void Expire(TimePoint cutoff);
  void TakeCheckpoints(TimePoint now);
  void ProposeCheckpoints();

  Host& host_;
  const Config& config_;
  Store& store_;
  const Leases& leases_;
  const RaftLink& raft_;

  bool seen_role_ = false;
  uint64_t leading_term_ = 0;  // 0 while not leading.
  // This applier started while its member was already leader, so an earlier applier's proposals may
  // still be on their way.
  bool needs_barrier_ = false;
  bool active_ = false;
  uint64_t last_token_;
  std::optional<Barrier> barrier_;

  absl::flat_hash_map<int64_t, Tracked> tracked_;
  absl::btree_set<std::pair<TimePoint, int64_t>> deadlines_;
  TimePoint next_checkpoint_ = TimePoint::max();
  std::vector<std::pair<int64_t, int64_t>> checkpoints_;  // Ids and remaining TTLs to propose.

  std::vector<Call> held_;
  bool retry_held_ = false;
  std::string response_;
};

}  // namespace bulkhead::applier
