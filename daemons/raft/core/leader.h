#pragma once

#include <deque>
#include <map>
#include <vector>

#include "daemons/raft/core/log.h"
#include "daemons/raft/core/options.h"

namespace bulkhead::raft {

// What a follower may have been sent and not yet synced. Past either, it is sent no more.
inline constexpr size_t kFlightBytesMax = 8 << 20;
inline constexpr size_t kFlightsMax = 4096;
// How long news of a commit waits for an append to ride on, if the follower is not waiting for it.
inline constexpr Duration kCommitDelay = std::chrono::milliseconds(1);
// How long a read round waits for the quorum that was asked first, before all are.
inline constexpr Duration kQuorumPatience = std::chrono::milliseconds(4);

// What a leader knows of another member.
struct Progress {
  struct Flight {
    Index last = 0;
    size_t bytes = 0;
  };

  Index match = 0;  // Its log is synced and equal to ours up to here.
  Index next = 0;   // At or below the log's mark, it needs a snapshot.
  // Where the logs part is unknown, so it is sent only empty appends, one at a time.
  bool probing = false;
  bool probe_due = false;
  Index match_at_heartbeat = 0;
  std::deque<Flight> flights;
  size_t flight_bytes = 0;

  Index commit_sent = 0;
  Index awaited = 0;                      // The last entry that it forwarded.
  TimePoint news_due = TimePoint::max();  // When it must be told of a commit.
  bool watched = true;

  uint64_t round_asked = 0;
  uint64_t round_answered = 0;
  uint64_t round_helped = 0;  // The last that it answered before the round was over.
  uint64_t read_waiting = 0;  // Its request for the next round, and the one in this round.
  uint64_t read_in_round = 0;
  ReadGrant grant;  // To be sent in this turn, unless its id is 0.

  TimePoint heard;
  TimePoint advanced;  // When `match` last rose.
  uint64_t health = 0;
};

// One term of leadership: replication, commitment, read rounds and handing over.
class Leader {
 public:
  // Appends the term's first entry. The references must outlive it.
  Leader(const Options& options, const TimePoint& now, Log& log, Outbox& outbox);

  void OnAppendReply(Id from, const Message& message);
  void OnHeartbeatReply(Id from, const Message& message);
  void OnLinkUp(Id peer);
  // Forgets what this peer has acknowledged.
  void ForgetPeer(Id peer);

  // Commits what it can and runs the timers. Returns false if it must step down.
  bool Advance();
  void Send();
  TimePoint NextDeadline() const;

  // `origin` is the member whose client waits for the entry. Requires no transfer under way.
  void Propose(EntryKind kind, std::string_view payload, Id origin);
  // A change must wait for the one before it, and for a commit in this term, which rules out a
  // rival change left behind by an earlier leader.
  bool CanChangeMembership() const;

  void RequestRead(Id from, uint64_t id);
  // The latest for this member's own requests.
  const ReadGrant& read_grant() const { return read_grant_; }

  // Brings a voter up to date and tells it to stand. Gives up after an election timeout.
  void TransferTo(Id target);
  Id transferee() const { return transferee_; }

  const std::map<Id, Progress>& followers() const { return followers_; }
  bool IsAlive(const Progress& progress) const;

 private:
  bool CommittedInTerm() const { return log_.commit() >= first_index_; }
  void FollowMembership();
  void Acknowledge(Progress& progress, const Message& message);
  void AdvanceCommit();
  bool HasLiveQuorum() const;

  void Replicate(Id id, Progress& progress);
  void SendAppend(Id id, Progress& progress, std::string_view entries, uint64_t flags);
  void SendCommitIndex(Id id, Progress& progress);
  void SendHeartbeat(Id id, Progress& progress);
  void SendHeartbeats();
  void SendTo(Id id, Progress& progress, Message message);

  void BeginRound();
  void AskQuickestQuorum();
  void AskEveryone();
  void FinishRoundIfAnswered();

  const Options& options_;
  const TimePoint& now_;
  Log& log_;
  Outbox& outbox_;
  const Index first_index_;
  Index membership_index_ = 0;
  std::map<Id, Progress> followers_;
  TimePoint heartbeat_due_;

  uint64_t round_ = 0;
  bool round_open_ = false;
  bool round_wanted_ = false;
  Index round_index_ = 0;
  TimePoint round_widens_ = TimePoint::max();
  uint64_t own_read_waiting_ = 0;
  uint64_t own_read_in_round_ = 0;
  ReadGrant read_grant_;

  Id transferee_ = 0;
  bool transferee_told_ = false;
  TimePoint transfer_ends_;

  std::vector<Index> matches_;  // Scratch.
};

}  // namespace bulkhead::raft
