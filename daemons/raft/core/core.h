#pragma once

#include <absl/status/status.h>

#include <optional>
#include <random>
#include <set>

#include "daemons/raft/core/leader.h"
#include "daemons/raft/core/log.h"
#include "daemons/raft/core/options.h"

namespace bulkhead::raft {

// Ends each error that stops a member whose log the others cannot count on.
inline constexpr const char* kHowToReplace =
    "Remove the member from the cluster, add it again, and start it with an empty data directory "
    "and --initial-cluster-state=existing";

absl::Status LostEntriesError(Id member, Index acknowledged, Index last);

// The Raft protocol for one member. It reads no clock, socket or file: it changes `log`, whose
// owner makes the changes durable in the background, and it sends to `outbox`.
//
// Each turn, the owner sets the time, passes on what happened, and calls Advance and then Send.
// Nothing is queued to wait for the disk. Send works out what may be said from what is synced by
// then, so a sync that ends after a change of term or a truncation cannot release a stale promise.
class Core {
 public:
  Core(const Options& options, TimePoint now, Log& log, Outbox& outbox);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  Id self() const { return options_.self; }
  Term term() const { return log_.term(); }
  Id leader_id() const { return leader_id_; }  // 0 while none is known.
  // Null unless this member leads.
  Leader* leader() { return leader_ ? &*leader_ : nullptr; }
  // Not OK once this member must stop for good.
  const absl::Status& failure() const { return failure_; }

  TimePoint now() const { return now_; }
  void SetTime(TimePoint now) { now_ = now; }
  // The health flags of message.h. The leader is told, and any of them delays standing.
  void SetHealth(uint64_t flags) { health_ = flags; }
  uint64_t health() const { return health_; }
  // Whether a client watches through this member, which then wants news of commits at once.
  void SetWatched(bool watched) { watched_ = watched; }

  // Ignores what makes no sense.
  void Step(Id from, const Message& message);
  void OnLinkUp(Id peer);
  // The connection that brought this peer's heartbeats has closed.
  void OnStreamBroken(Id peer);

  // Whether entries cannot reach this peer, though heartbeats and votes do. Such a peer helps
  // neither to elect this member nor to keep it in office.
  void SetStalled(Id peer, bool stalled);
  bool IsStalled(Id peer) const { return stalled_.contains(peer); }
  // Forgets this peer's votes and acknowledgements. The owner passes on no more of its messages.
  void ForgetPeer(Id peer);

  // The entry (index, term) is committed. Returns whether the log holds it.
  bool LearnCommit(Index index, Term term);
  // The store durably holds that entry and all before it. A log that lacks it is reset.
  void AdoptStore(Index index, Term term, const Membership& membership);

  // Reads that have arrived by now may go ahead once read_grant().id reaches the result.
  uint64_t RequestRead();
  const ReadGrant& read_grant() const { return read_grant_; }

  void Advance();
  void Send();
  TimePoint NextDeadline() const;

 private:
  // Returns whether the message is of the current term, after adopting a later one.
  bool AcceptTerm(Id from, const Message& message);
  void EnterTerm(Term term, Id vote);
  void StepDown();
  bool CanReplicate() const;
  void Resign();
  bool Follow(Id leader, const Message& message);
  void SetLeader(Id leader);

  bool HasRecentLeader() const;
  bool IsUpToDate(const Message& request) const;
  void OnPreVote(Id from, const Message& message);
  void OnPreVoteReply(Id from, const Message& message);
  void OnVote(Id from, const Message& message);
  void OnTimeoutNow(Id from);
  void RunElectionTimer();
  void RestartElectionTimer();
  void StartFastElection();
  void StartPreVote();
  void BecomeCandidate(uint64_t flags);
  void CountVotes();
  void AskMembers(Kind kind, Term term, uint64_t flags);
  void SendWithCommit(Id to, Message message);
  Duration RandomUpTo(Duration limit);

  void OnAppend(Id from, const Message& message);
  bool AppendEntries(const Message& message);
  // Returns whether the leader's entry (index, term) differs from what is committed here.
  bool Contradicts(const Message& message, Index index, Term term);
  void OnHeartbeat(Id from, const Message& message);
  void Verified(Index index);
  Index Acknowledgeable() const;
  void SendHeartbeatReply(Id to, uint64_t round);
  void SendAcknowledgement();
  void SendFarewells();

  void Grant(const ReadGrant& grant);
  void SendReadRequest();

  const Options options_;
  TimePoint now_;
  Log& log_;
  Outbox& outbox_;
  std::mt19937_64 random_;
  absl::Status failure_;
  uint64_t health_ = 0;
  bool watched_ = true;
  std::set<Id> stalled_;

  std::optional<Leader> leader_;
  Id leader_id_ = 0;
  TimePoint leader_heard_;

  // Following, within one term.
  Index matched_ = 0;  // The log equals the leader's up to here.
  Index acknowledged_ = 0;
  Index leader_commit_ = 0;
  bool reply_due_ = false;
  std::optional<TimePoint> contradicted_since_;

  // Electing. Votes for this term still count while the next is being polled for.
  bool polling_ = false;
  bool standing_ = false;
  bool vote_unsent_ = false;  // Our grant, or our requests, wait for the sync.
  uint64_t vote_flags_ = 0;
  std::set<Id> pre_votes_;
  std::set<Id> votes_;
  int rounds_stood_ = 0;  // Since a leader was last known.
  TimePoint election_due_;
  TimePoint eager_until_;
  bool election_delayed_ = false;
  std::optional<TimePoint> vote_syncing_since_;
  Duration vote_sync_time_{};
  TimePoint farewell_due_;

  // Ids ascend from a random start, so a reply meant for an earlier run matches none.
  uint64_t read_sent_;
  bool read_wanted_ = false;
  TimePoint read_retry_due_;
  ReadGrant read_grant_;
};

}  // namespace bulkhead::raft
