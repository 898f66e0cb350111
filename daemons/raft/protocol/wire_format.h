#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "daemons/raft/protocol/peer_messages.h"

// How peer messages are encoded. On the wire every kind is one flat peerpb.Message, and
// wire_format.cc says which of its fields holds what.
namespace bulkhead::raft {

// Raised when a peer message changes its meaning. Unknown kinds, fields and flags are ignored.
inline constexpr uint32_t kPeerProtocolVersion = 1;

// Every member takes a batch of this size, and may close the connection on a larger one. It is far
// above our own largest entry, since peers may allow larger requests than we do.
inline constexpr size_t kPeerBatchBytesMax = 128 << 20;
// Leaves room for the other messages of its batch.
inline constexpr size_t kForwardedResultBytesMax = kPeerBatchBytesMax - (8 << 20);

enum class Kind : uint64_t {
  kUnknown = 0,
  kPreVoteRequest = 1,
  kPreVoteResponse = 2,
  kVoteRequest = 3,
  kVoteResponse = 4,
  kAppendRequest = 5,
  kAppendResponse = 6,
  kHeartbeat = 7,
  kHeartbeatResponse = 8,
  kCommitNotice = 9,
  kTimeoutNow = 10,
  kReadIndexRequest = 11,
  kReadIndexResponse = 12,
  kFarewell = 13,
  kResignation = 14,
  kRemovalNotice = 20,
  kForwardedProposal = 21,
  kForwardedChange = 22,
  kForwardedCall = 23,
  kForwardedResult = 24,
  kSnapshotBegin = 25,
  kSnapshotChunk = 26,
  kSnapshotResponse = 27,
  kApplierNote = 30,
  kControlInstanceRecords = 31,
  kBulkInstanceRecords = 32,
  kLaneMarker = 33,
  kLaneQuery = 34,
  kLaneReport = 35,
};

// Release 0.1.0 sets bit 7 with a meaning of its own, so that bit is never to be used.
enum class Flag : uint64_t {
  kRejected = 1 << 0,
  kTransfer = 1 << 1,
  kProbe = 1 << 2,
  kLast = 1 << 3,
  kSlow = 1 << 4,
  kLeaving = 1 << 5,
  kNeedsSnapshot = 1 << 6,
  kDiverged = 1 << 8,
  kCutOff = 1 << 9,
  kStalled = 1 << 10,
  kWantsPadding = 1 << 11,
  kUnwatched = 1 << 12,
  kLagging = 1 << 13,
};

// A peerpb.Message whose data is borrowed. PeerMeter uses `session` and `sequence` of heartbeats
// and their responses.
struct WireMessage {
  bool operator==(const WireMessage&) const = default;
  bool Has(Flag flag) const { return (flags & static_cast<uint64_t>(flag)) != 0; }

  Kind kind{};
  uint64_t term = 0;
  uint64_t index = 0;
  uint64_t log_term = 0;
  uint64_t commit = 0;
  uint64_t hint = 0;
  uint64_t id = 0;
  uint64_t session = 0;
  uint64_t sequence = 0;
  uint64_t flags = 0;
  std::string_view data{};
};

WireMessage ToWire(const PeerMessage& message);
PeerMessage FromWire(const WireMessage& message);

Lane LaneOf(Kind kind);
// Whether nothing that is sent later on the same connection may arrive without it, or before it.
inline bool IsBarrier(Kind kind) {
  return kind == Kind::kControlInstanceRecords || kind == Kind::kBulkInstanceRecords;
}

// Adds a message to an encoded peerpb.Batch.
void AppendToBatch(std::string& batch, const WireMessage& message);

// Takes the first message off an encoded peerpb.Batch. Returns false if it is malformed.
bool TakeFromBatch(std::string_view& batch, WireMessage& message);

}  // namespace bulkhead::raft
