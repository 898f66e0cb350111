#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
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
//
// There may be millions of leases, so whatever concerns all of them is done a slice in each turn. A
// new leader gives every lease a deadline counted from one moment, so the deadline is the same
// whether a slice or a call comes to the lease first.
class LeaseKeeper {
 public:
  // How many leases or calls each kind of work handles in one turn.
  static constexpr size_t kSlice = 1024;

  struct Call {
    enum class Kind : uint8_t { kKeepAlive, kTimeToLive };

    ipc::RoutedQuery from{};
    Kind kind{};
    int64_t id = 0;
    // If set, and the lease exists, this is given the response, to add the lease's keys and send
    // it.
    std::function<void(std::string response)> add_keys{};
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

  // TimePoint::min() for an unknown lease, and for every lease unless the keeper is active.
  TimePoint DeadlineOf(int64_t id) const;
  // How many deadlines are in memory, including those of past terms that are yet to be freed.
  size_t deadline_count() const;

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

  struct Tables {
    absl::btree_map<int64_t, Tracked> by_id;
    absl::btree_set<std::pair<TimePoint, int64_t>> by_deadline;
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
  void FreeSlice();
  void TrackSlice();
  // Gives the lease a deadline counted from `start`, unless it has a deadline already.
  Tracked& Track(int64_t id, const Lease& lease, TimePoint start);
  void SetDeadline(int64_t id, Tracked& tracked, TimePoint deadline);

  // These return false if the call must wait.
  bool Serve(const Call& call);
  bool Renew(int64_t id, std::string& response);
  void Describe(int64_t id, std::string& response);
  void RetryHeldSlice();

  TimePoint TickBarrier(TimePoint now);
  void ExpireSlice();
  TimePoint TickCheckpoints(TimePoint now);
  void CheckpointSlice(TimePoint now);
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

  Tables tables_;
  std::deque<Tables> retired_;  // Of past terms.
  // The leases that this leader inherited count from here. Those from `untracked_from_` on may not
  // be in the tables yet.
  TimePoint inherited_start_;
  std::optional<int64_t> untracked_from_;

  // The last barrier permits this many more entries, for the leases that were due at the cutoff.
  int expiry_entries_left_ = 0;
  TimePoint expiry_cutoff_;

  TimePoint next_checkpoint_ = TimePoint::max();  // When the next pass over the leases begins.
  std::optional<int64_t> checkpoint_from_;        // Where the current pass has got to.
  // A pass waits for each of its entries to be applied, but no longer than this.
  TimePoint checkpoint_resumes_at_ = TimePoint::min();
  std::vector<std::pair<int64_t, int64_t>> checkpoints_;  // Ids and remaining TTLs to propose.

  std::deque<Call> held_;
  size_t held_to_retry_ = 0;  // From the front.
  std::string response_;
};

}  // namespace bulkhead::applier
