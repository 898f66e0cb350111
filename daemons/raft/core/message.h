#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::raft {

using Id = uint64_t;  // A member's. Never 0.
using Term = uint64_t;
using Index = uint64_t;

// Raised when a peer message changes its meaning. Unknown kinds and fields are ignored.
inline constexpr uint32_t kPeerProtocolVersion = 1;

// Each kind names the fields that it uses besides `term`. Numbers are on the wire.
enum class Kind : uint64_t {
  // (index, log_term) is the sender's last entry, and (commit, hint) the index and term of its last
  // committed one. `term` is the one that the sender would stand in.
  kPreVote = 1,
  // (commit, hint) as above, and kRejected. A grant repeats the request's term.
  kPreVoteReply = 2,
  kVote = 3,  // As kPreVote, and kTransfer.
  kVoteReply = 4,
  // `data` holds the entries after (index, log_term). Also `commit` and kWantsReply. Release 0.1.0
  // may add an `id`, which makes it a kReadIndexReply too, whose read index is `hint`.
  kAppend = 5,
  // The sender's log equals the leader's up to `hint`, and is synced up to `index`. With kRejected:
  // it lacks the leader's entry `index`, and the logs may agree at (hint, log_term). kUnwatched.
  kAppendReply = 6,
  // (index, log_term) is the last entry that the receiver acknowledged, and `id` the latest read
  // round. Also `commit`. It and its reply lend `session` and `sequence` to PeerMeter.
  kHeartbeat = 7,
  // `index` and `hint` as in kAppendReply, the heartbeat's `id`, and the sender's health flags.
  kHeartbeatReply = 8,
  kCommit = 9,  // `commit`. It has no reply.
  kTimeoutNow = 10,
  kReadIndex = 11,       // `id`.
  kReadIndexReply = 12,  // `id`, its read `index`, and `commit`.
  // From a member that knows of its own removal, with (commit, hint) as in kPreVote.
  kFarewell = 13,
  kResign = 14,  // The sender no longer leads in `term`.

  // The rest are for the parts around the core.

  // The receiver's removal is on the sender's disk. (commit, hint) as in kPreVote.
  kRemoved = 20,
  // `data` for the request `id` of the front end `session`. It is number `sequence` among the
  // forwards of the Raft process `hint`, and `index` is its ipc::Propose::patience_us.
  kPropose = 21,
  kChangeMembership = 22,  // The same, and `data` is an Admin.
  kLeaderCall = 23,        // `session`, `id` and `data`.
  kResult = 24,            // `session`, `id`, the status code in `hint`, and `data`.
  kSnapshotBegin = 25,     // The transfer `id` holds the store at (index, log_term).
  kSnapshotChunk = 26,     // `id`, `sequence` from 0, `data` and kLast.
  // `sequence` chunks of `id` are staged. kLast if no more are needed, or kRejected.
  kSnapshotReply = 27,
  kNote = 30,  // `data`, from one applier to another.
  // `data` is a peerpb.Instances. There is one kind for each lane.
  kInstances = 31,
  kBulkInstances = 32,
  kLaneMarker = 33,  // `id`, and any `data` as padding. It travels on the bulk lane.
  kLaneQuery = 34,   // kStalled and kWantsPadding.
  // The marker `id` has arrived. Without one, it answers a query: `index` is a count that changes
  // whenever bytes arrive on the bulk lane.
  kLaneReport = 35,
};

inline constexpr uint64_t kRejected = 1 << 0;
inline constexpr uint64_t kTransfer = 1 << 1;  // The leader asked for this election.
inline constexpr uint64_t kWantsReply = 1 << 2;
inline constexpr uint64_t kLast = 1 << 3;
// A member's health.
inline constexpr uint64_t kSlow = 1 << 4;     // Its disk or its applier.
inline constexpr uint64_t kLeaving = 1 << 5;  // It is about to stop.
inline constexpr uint64_t kNeedsSnapshot = 1
                                           << 6;  // Its store is older than its log's first entry.
inline constexpr uint64_t kDiverged = 1 << 8;     // Its data differs from the majority's.
inline constexpr uint64_t kCutOff = 1 << 9;       // It cannot exchange entries with a quorum.
// A member with any of these refuses to take over from a leader.
inline constexpr uint64_t kDeclinesToLead = kLeaving | kDiverged | kCutOff;
inline constexpr uint64_t kStalled = 1 << 10;       // The sender's bulk lane to the receiver is.
inline constexpr uint64_t kWantsPadding = 1 << 11;  // The receiver should test its own.
inline constexpr uint64_t kUnwatched = 1 << 12;     // No client watches through the sender.

// A peerpb.Message whose data is borrowed.
struct Message {
  bool Has(uint64_t flag) const { return (flags & flag) != 0; }

  Kind kind{};
  Term term = 0;
  Index index = 0;
  Term log_term = 0;
  Index commit = 0;
  uint64_t hint = 0;
  uint64_t id = 0;
  uint64_t session = 0;
  uint64_t sequence = 0;
  uint64_t flags = 0;
  std::string_view data;
};

// Each has a connection of its own, so that a heartbeat never waits behind a snapshot.
enum class Lane : uint8_t { kControl, kBulk };

Lane LaneOf(Kind kind);
// Whether nothing that is sent later on the same connection may arrive without it, or before it.
inline bool IsBarrier(Kind kind) {
  return kind == Kind::kInstances || kind == Kind::kBulkInstances;
}

// Adds a message to an encoded peerpb.Batch.
void AppendToBatch(std::string& batch, const Message& message);

// Takes the first message off an encoded peerpb.Batch. Returns false if it is malformed.
bool TakeFromBatch(std::string_view& batch, Message& message);

// Where messages for peers go. Any of them may be lost, repeated or overtaken, except as IsBarrier
// says.
class Outbox {
 public:
  virtual ~Outbox() = default;

  virtual void Send(Id to, const Message& message) = 0;
  // Whether the bulk lane is connected and is keeping up.
  virtual bool HasRoom(Id to) const = 0;
};

}  // namespace bulkhead::raft
