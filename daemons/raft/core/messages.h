#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "daemons/raft/core/types.h"

// The messages of the Raft protocol. protocol/wire_format.h says how they are encoded.
namespace bulkhead::raft {

// ---- Elections ----
// Each of these carries `membership`: the committed entry that holds the sender's membership in
// force, or the sender's snapshot if that is later. It is not the sender's commit index, which a
// lagging receiver is less likely to hold. While there is no leader, this is how a member learns
// that a change of the voters is committed.

// Asks whether a VoteRequest would succeed (thesis 9.6).
struct PreVoteRequest {
  Term term{};  // The sender's next term, which it has not entered.
  EntryId last_entry{};
  EntryId membership{};
};

struct PreVoteResponse {
  Term term{};  // The request's if granted, or else the sender's.
  bool granted = false;
  EntryId membership{};
};

struct VoteRequest {
  Term term{};
  EntryId last_entry{};
  bool is_transfer = false;  // The leader asked for this election.
  EntryId membership{};
};

struct VoteResponse {
  Term term{};
  bool granted = false;
  EntryId membership{};
};

// From a member that knows that its own removal is committed.
struct Farewell {
  EntryId membership{};
};

// Tells the target of a leadership transfer to start an election (thesis 3.10).
struct TimeoutNow {
  Term term{};
  Index commit{};
};

// The sender no longer leads in `term`.
struct Resignation {
  Term term{};
};

// ---- Reads ----

// The reads of the request `id`, and of earlier requests, may go ahead once `index` is applied.
struct ReadGrant {
  uint64_t id = 0;  // 0 grants nothing.
  Index index{};
};

struct ReadIndexRequest {
  Term term{};
  uint64_t id = 0;
  bool shows_term = true;  // Whether the sender was in `term` after its reads arrived.
};

struct ReadIndexResponse {
  Term term{};
  Index commit{};
  ReadGrant grant{};
};

// ---- Replication ----
// `commit` is the leader's commit index, even beyond what the receiver holds. The receiver commits
// only as far as it knows that its log matches the leader's.

// How much of the leader's log a follower has.
struct Acknowledgement {
  Index synced{};   // Only this counts toward a commit.
  Index matched{};  // At least `synced`. The entries between are still on their way to disk.
};

// What a member reports about itself, by which a leader chooses a successor and paces writes.
struct Health {
  bool DeclinesToLead() const { return leaving || diverged || cut_off; }
  // Lag does not count. Under heavy load every member lags, and elections must still be prompt.
  bool IsPoorLeader() const { return DeclinesToLead() || slow || needs_snapshot; }

  bool slow = false;            // Its disk or its applier.
  bool leaving = false;         // It is about to stop.
  bool needs_snapshot = false;  // Its store is older than its log's first entry.
  bool diverged = false;        // Its data differs from the majority's.
  bool cut_off = false;         // It cannot exchange entries with a quorum.
  bool lagging = false;         // Its applier is well behind the commit index.
  Index applied{};              // 0 while its applier replays the log, and from release 0.1.0.
};

struct AppendRequest {
  Term term{};
  EntryId previous{};
  Index commit{};
  std::string_view entries{};  // An encoded peerpb.Entries, which is borrowed.
  bool is_probe = false;       // Respond at once, though there is nothing new to acknowledge.
  ReadGrant read_grant{};      // A leader of release 0.1.0 may answer a read here.
};

struct AppendAccepted {
  Term term{};
  Acknowledgement acknowledgement{};
  bool watched = true;  // A client watches through the sender, and so waits for each commit.
};

struct AppendRejected {
  Term term{};
  Index previous{};  // As in the request. The sender lacks that entry.
  EntryId hint{};    // The sender's last entry that could match the leader's log.
};

// Unlike an append, it waits neither behind entries nor for a disk.
struct Heartbeat {
  Term term{};
  EntryId acknowledged{};  // The last entry that the receiver has said is synced.
  Index commit{};
  uint64_t read_round = 0;
};

struct HeartbeatResponse {
  Term term{};
  Acknowledgement acknowledgement{};
  uint64_t read_round = 0;  // As in the heartbeat.
  Health health{};
};

// Has no response.
struct CommitNotice {
  Term term{};
  Index commit{};
};

// Any of the above, or of `Others`.
template <typename... Others>
using MessageOr =
    std::variant<Others..., PreVoteRequest, PreVoteResponse, VoteRequest, VoteResponse, Farewell,
                 TimeoutNow, Resignation, ReadIndexRequest, ReadIndexResponse, AppendRequest,
                 AppendAccepted, AppendRejected, Heartbeat, HeartbeatResponse, CommitNotice>;
using Message = MessageOr<>;

// Where the core's messages go. Any message may be lost, repeated or overtaken.
class Outbox {
 public:
  virtual ~Outbox() = default;

  virtual void Send(MemberId to, const Message& message) = 0;
  // Whether the connection for entries is up, and its queue is short.
  virtual bool HasRoom(MemberId to) const = 0;
};

}  // namespace bulkhead::raft
