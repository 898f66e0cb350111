#pragma once

#include <absl/status/status.h>

#include <optional>
#include <random>
#include <set>
#include <variant>

#include "daemons/raft/core/election_timer.h"
#include "daemons/raft/core/follower.h"
#include "daemons/raft/core/leader.h"
#include "daemons/raft/core/log.h"
#include "daemons/raft/core/options.h"
#include "daemons/raft/core/read_requests.h"

namespace bulkhead::raft {

// The candidate's role, for one term.
struct Candidate {
  std::set<MemberId> votes;  // Its own included.
  bool is_transfer = false;
  bool requests_sent = false;  // They wait for the sync of its own vote.
};

// The Raft protocol for one member: terms, roles and elections. ../README.md maps it to the thesis.
// It reads no clock, socket or file: it changes `log`, whose owner makes the changes durable in the
// background, and it sends to `outbox`.
//
// Each turn, the owner sets the time, passes on what happened, and calls Advance and then Send.
// Nothing is queued to wait for the disk. Send works out what may be said from what is synced by
// then, so a sync that ends after a change of term or a truncation cannot release a stale promise.
class Core {
 public:
  // `log` and `outbox` must outlive the core.
  Core(const Options& options, TimePoint now, Log& log, Outbox& outbox);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  MemberId self() const { return options_.self; }
  Term term() const { return log_.term(); }
  // kNoMember while no leader is known.
  MemberId leader_id() const;
  // Null unless this member leads. It lasts until the next Step, Advance or AdoptSnapshot.
  Leader* leader() { return std::get_if<Leader>(&role_); }
  // Not OK once this member must stop for good.
  const absl::Status& failure() const { return failure_; }

  TimePoint now() const { return now_; }
  void SetTime(TimePoint now) { now_ = now; }
  // The leader is told of it, and an unhealthy member starts elections late.
  void SetHealth(const Health& health) { health_ = health; }
  const Health& health() const { return health_; }
  // Whether a client watches through this member, which then wants each commit index at once.
  void SetWatched(bool watched) { watched_ = watched; }

  // A message that no correct peer could have sent is ignored.
  void Step(MemberId from, const Message& message);
  void OnLinkUp(MemberId peer);
  // There is reason to believe that this peer has stopped. If it led, a fast election starts.
  void OnPeerLost(MemberId peer);

  // Whether entries cannot reach this peer, though heartbeats and votes do. Such a peer helps
  // neither to elect this member nor to keep it in office.
  void SetStalled(MemberId peer, bool stalled);
  bool IsStalled(MemberId peer) const { return stalled_.contains(peer); }
  // Forgets this peer's votes and acknowledgements. The owner passes on no more of its messages.
  void ForgetPeer(MemberId peer);

  // The entry is known to be committed. Returns whether the log holds it.
  bool LearnCommit(const EntryId& entry);
  // The store durably holds that entry and all before it. A log that lacks the entry is reset.
  void AdoptSnapshot(const EntryId& entry, const Membership& membership);

  // Reads that have arrived by now may go ahead once read_grant().id reaches the result.
  uint64_t RequestRead() { return reads_.Add(); }
  const ReadGrant& read_grant() const { return reads_.grant(); }

  void Advance();
  // Also checks the invariants.
  void Send();
  TimePoint NextDeadline() const;

 private:
  Follower* follower() { return std::get_if<Follower>(&role_); }
  Candidate* candidate() { return std::get_if<Candidate>(&role_); }

  // ---- Terms and roles, in core.cc ----

  // Enters `term` if it is later than ours. Returns whether it is our term then.
  bool AcceptTerm(Term term);
  void EnterTerm(Term term, MemberId vote);
  void BecomeFollower();
  void BecomeLeader();
  void OnLeaderKnown();
  void AdvanceLeader(Leader& leader);
  bool CanReplicate(const Leader& leader) const;

  // Returns our role if `from` leads our term, which it may just have started. Otherwise null.
  Follower* AcceptLeader(MemberId from, Term term, Index commit);
  void On(MemberId from, const AppendRequest& request);
  void On(MemberId from, const Heartbeat& heartbeat);
  void On(MemberId from, const CommitNotice& notice);
  void On(MemberId from, const ReadIndexResponse& response);
  void On(MemberId from, const Resignation& resignation);
  void On(MemberId from, const Farewell& farewell);
  // The remaining messages are for a leader.
  template <typename ToLeader>
  void On(MemberId from, const ToLeader& message);

  void SendReadRequest();
  void SendFarewells();
  void CheckInvariants() const;

  // ---- Elections, in election.cc ----

  void On(MemberId from, const PreVoteRequest& request);
  void On(MemberId from, const PreVoteResponse& response);
  void On(MemberId from, const VoteRequest& request);
  void On(MemberId from, const VoteResponse& response);
  void On(MemberId from, const TimeoutNow& request);
  bool HasRecentLeader();
  bool IsUpToDate(const EntryId& candidates_last) const;

  void RunElectionTimer();
  void RestartElectionTimer();
  void StartFastElection();
  void StartPreVote();
  void BecomeCandidate(bool is_transfer);
  void CountVotes();
  void SendVoteMessages();
  void SendToOtherMembers(const Message& message);

  const Options options_;
  TimePoint now_;
  Log& log_;
  Outbox& outbox_;
  std::mt19937_64 random_;
  ReadRequests reads_;
  ElectionTimer timer_;

  std::variant<Follower, Candidate, Leader> role_;
  // The members that have granted our pre-vote for the next term, while one runs. A pre-vote is not
  // a role: it changes no term, and a candidate still counts this term's votes meanwhile.
  std::optional<std::set<MemberId>> pre_votes_;

  absl::Status failure_;
  Health health_;
  bool watched_ = true;
  std::set<MemberId> stalled_;
  TimePoint farewell_due_;
};

}  // namespace bulkhead::raft
