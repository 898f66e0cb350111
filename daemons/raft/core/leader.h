#pragma once

#include <map>
#include <vector>

#include "daemons/raft/core/log.h"
#include "daemons/raft/core/options.h"
#include "daemons/raft/core/progress.h"
#include "daemons/raft/core/read_rounds.h"

namespace bulkhead::raft {

// The leader's role, for one term: replication, commitment and leadership transfer. A leader only
// ever appends to its own log (Leader Append-Only).
class Leader {
 public:
  // Appends an empty entry, since a leader can commit earlier entries only along with one of its
  // own term. The references must outlive the leader.
  Leader(const Options& options, const TimePoint& now, Log& log, Outbox& outbox);

  // These take messages of the leader's own term.
  void On(MemberId from, const AppendAccepted& response);
  void On(MemberId from, const AppendRejected& response);
  void On(MemberId from, const HeartbeatResponse& response);
  void On(MemberId from, const ReadIndexRequest& request) { reads_.OnRequest(from, request); }
  void OnLinkUp(MemberId peer);
  // Forgets what this peer has acknowledged.
  void ForgetPeer(MemberId peer);

  // Commits what it can and runs the timers. Returns false if it must step down.
  bool Advance();
  void Send();
  TimePoint NextDeadline() const;
  void CheckInvariants() const;

  // `origin` is the member whose client waits for the entry. Requires no transfer under way, and
  // CanChangeMembership for a change of membership.
  void Propose(EntryKind kind, std::string_view payload, MemberId origin);
  bool CanChangeMembership() const;

  // The latest grant for this member's own reads, once.
  ReadGrant TakeOwnReadGrant() { return reads_.TakeGrant(options_.self); }

  // Brings a voter up to date and has it start an election (thesis 3.10). Gives up after an
  // election timeout. The transfer is an ordinary election, so it needs no argument of its own.
  void TransferTo(MemberId target);
  MemberId transferee() const { return transferee_; }

  const std::map<MemberId, Progress>& followers() const { return followers_; }
  // Whether the follower has been heard from within an election timeout.
  bool IsAlive(const Progress& progress) const;
  TimePoint heartbeat_due() const { return heartbeat_due_; }

 private:
  // Null for a stranger.
  Progress* HeardFrom(MemberId id);
  void Acknowledge(Progress& progress, const Acknowledgement& acknowledgement);
  void AdvanceCommit();
  void AdoptMembership();
  bool HasLiveQuorum() const;

  void Replicate(MemberId id, Progress& progress);
  void SendCommitIndex(MemberId id, Progress& progress);
  void SendHeartbeat(MemberId id, Progress& progress);
  void SendHeartbeats();
  // Fills in the term and the commit index.
  template <typename LeaderMessage>
  void SendTo(MemberId id, Progress& progress, LeaderMessage message);

  const Options& options_;
  const TimePoint& now_;
  Log& log_;
  Outbox& outbox_;
  const Index first_index_;                 // Of this term.
  Index membership_index_{};                // Of the membership that `followers_` reflects.
  std::map<MemberId, Progress> followers_;  // Learners included.
  TimePoint heartbeat_due_;
  ReadRounds reads_;

  MemberId transferee_ = kNoMember;
  bool timeout_now_sent_ = false;
  TimePoint transfer_ends_;

  std::vector<Index> matches_;  // Scratch space for AdvanceCommit.
};

}  // namespace bulkhead::raft
