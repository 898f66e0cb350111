#pragma once

#include "daemons/raft/core/entries.h"
#include "daemons/raft/core/messages.h"

// What members say to each other besides Raft itself. All bytes are borrowed.
namespace bulkhead::raft {

// A member has two connections to each peer, so that a heartbeat never waits behind a snapshot.
enum class Lane : uint8_t {
  kControl,  // Heartbeats, votes and other small messages.
  kBulk,     // Entries, proposals and snapshots.
};

// From a later release. It is ignored.
struct UnknownMessage {};

// The receiver's removal is on the sender's disk.
struct RemovalNotice {
  EntryId membership{};  // As in an election's messages.
};

// ---- Requests of a follower's clients. `session` names the front end. ----

struct ForwardedProposal {
  Term term{};
  EntryKind kind{};
  uint64_t session = 0;
  uint64_t request = 0;
  // The run of the sending Raft process, and a count of its forwards, by which repeats are dropped.
  uint64_t incarnation = 0;
  uint64_t sequence = 0;
  std::string_view payload{};  // An ipcpb.Admin for a change of membership.
};

// As ipc::LeaderCall.
struct ForwardedCall {
  uint64_t session = 0;
  uint64_t request = 0;
  std::string_view query{};
};

// Answers a call, or refuses a proposal.
struct ForwardedResult {
  uint64_t session = 0;
  uint64_t request = 0;
  uint64_t code = 0;           // A gRPC status code.
  std::string_view payload{};  // The response, or the error's text.
};

// ---- Snapshots ----

struct SnapshotBegin {
  Term term{};
  uint64_t transfer = 0;
  EntryId last_entry{};  // That the snapshot includes.
};

struct SnapshotChunk {
  Term term{};
  uint64_t transfer = 0;
  uint64_t sequence = 0;  // From 0.
  bool is_last = false;
  std::string_view data{};
};

struct SnapshotResponse {
  uint64_t transfer = 0;
  uint64_t staged = 0;  // So many chunks are on the receiver's disk.
  bool done = false;    // The receiver needs no more.
  bool refused = false;
  uint64_t store_format = 0;  // The receiver's, as in ipc::StoreState. Release 0.1.0 sends 0.
  uint64_t window = 0;        // It takes so many chunks beyond `staged`. Release 0.1.0 sends 0.
};

// ---- The rest ----

// From one applier to another. Raft does not read it.
struct ApplierNote {
  std::string_view note{};
};

// What the sender knows of every member's log. See member/instances.h. Nothing that is sent later
// on the same lane may arrive without this, or before it.
struct InstanceRecords {
  Lane lane{};
  std::string_view records{};  // A peerpb.Instances.
};

// These four find a bulk lane that has stalled. See member/lane_monitor.h.
struct LaneMarker {
  uint64_t id = 0;  // Never 0.
  std::string_view padding{};
};

struct LaneMarkerArrived {
  uint64_t id = 0;
};

struct LaneQuery {
  bool stalled = false;        // The sender's bulk lane to the receiver is.
  bool wants_padding = false;  // The receiver should test its own bulk lane.
};

struct LaneReport {
  uint64_t received = 0;  // A count that changes whenever bytes arrive on the bulk lane.
};

using PeerMessage =
    MessageOr<UnknownMessage, RemovalNotice, ForwardedProposal, ForwardedCall, ForwardedResult,
              SnapshotBegin, SnapshotChunk, SnapshotResponse, ApplierNote, InstanceRecords,
              LaneMarker, LaneMarkerArrived, LaneQuery, LaneReport>;

inline PeerMessage AsPeerMessage(const Message& message) {
  return std::visit([](const auto& each) -> PeerMessage { return each; }, message);
}

}  // namespace bulkhead::raft
