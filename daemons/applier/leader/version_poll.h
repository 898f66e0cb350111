#pragma once

#include <algorithm>
#include <set>

#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/note.pb.h"

namespace bulkhead::applier {

// A leader that runs a later release than the cluster's version asks every member what it runs, and
// proposes the lowest. Only the answers of one round count, since a member may be rolled back.
class VersionPoll {
 public:
  VersionPoll(const RaftLink& raft, const StateMachine& state, Duration interval, uint64_t session)
      : raft_(raft),
        state_(state),
        interval_(std::max<Duration>(interval, std::chrono::milliseconds(10))),
        token_(session) {}

  void OnNote(uint64_t from, const notepb::Note& note);
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now, bool leading);

 private:
  void Count(uint64_t member, uint32_t level);

  const RaftLink& raft_;
  const StateMachine& state_;
  const Duration interval_;
  uint64_t token_;
  TimePoint next_round_;
  std::set<uint64_t> answered_;
  uint32_t lowest_ = 0;
};

}  // namespace bulkhead::applier
