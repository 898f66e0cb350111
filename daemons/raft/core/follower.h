#pragma once

#include <absl/status/status.h>

#include <optional>

#include "daemons/raft/core/log.h"
#include "daemons/raft/core/messages.h"
#include "daemons/raft/core/options.h"

namespace bulkhead::raft {

// The follower's role, for one term: it makes its log match the leader's, and reports how far that
// is durable. All that it knows is about this term's only leader, so a new term needs a new
// Follower.
class Follower {
 public:
  // The references must outlive the follower.
  Follower(const Options& options, const TimePoint& now, Log& log, Outbox& outbox)
      : options_(options), now_(now), log_(log), outbox_(outbox) {}

  // kNoMember until the leader is heard from, and while it is believed to be gone.
  MemberId leader() const { return leader_; }
  void ForgetLeader() { leader_ = kNoMember; }
  // Whether the leader has been heard from within an election timeout.
  bool HasRecentLeader() const;

  // Call it first for each message from this term's leader.
  void OnLeaderMessage(MemberId leader, Index commit);
  // These fail if acknowledged writes have been lost. The member must then stop for good.
  absl::Status On(const AppendRequest& request);
  absl::Status On(const Heartbeat& heartbeat, const Health& health);
  // The log is known to equal the leader's up to `index`.
  void Match(Index index);
  void OnLogReset();

  void SendHeartbeatResponse(uint64_t read_round, const Health& health);
  // Tells the leader how far the log is synced, if that is news or the leader has asked.
  void SendAcknowledgement(bool watched);
  void RepeatAcknowledgement() { acknowledgement_due_ = true; }

  void CheckInvariants() const;

  // Our vote is granted, and its response waits for the sync.
  bool vote_response_due = false;

 private:
  absl::Status AppendEntries(const AppendRequest& request);
  bool ConflictsWithCommitted(const EntryId& leaders) const;
  absl::Status OnConflictWithCommitted(Index index);
  Acknowledgement CurrentAcknowledgement() const;

  const Options& options_;
  const TimePoint& now_;
  Log& log_;
  Outbox& outbox_;

  MemberId leader_ = kNoMember;
  TimePoint leader_heard_;
  Index leader_commit_{};
  Index matched_{};       // The log equals the leader's up to here.
  Index acknowledged_{};  // As last sent.
  bool acknowledgement_due_ = false;
  std::optional<TimePoint> conflicting_since_;
};

}  // namespace bulkhead::raft
