#include "daemons/raft/protocol/wire_format.h"

#include <array>

#include "shared/base/wire.h"

namespace bulkhead::raft {
namespace {

using W = WireMessage;
using Number = uint64_t W::*;

constexpr uint32_t kMessagesField = 1;
constexpr uint32_t kKindField = 1;
constexpr uint32_t kFirstNumberField = 2;
constexpr uint32_t kDataField = 11;
constexpr std::array kNumbers = {&W::term, &W::index,   &W::log_term, &W::commit, &W::hint,
                                 &W::id,   &W::session, &W::sequence, &W::flags};
static_assert(kFirstNumberField + kNumbers.size() == kDataField);

size_t NumberSize(uint64_t value) { return value == 0 ? 0 : 1 + wire::VarintSize(value); }

// Each Map below pairs a message's fields with the wire's, once for both directions. It is given an
// Encoder or a Decoder.

struct Encoder {
  void SetKind(Kind kind) { wire.kind = kind; }
  template <typename T>
  void operator()(Number number, T value) {
    wire.*number = static_cast<uint64_t>(value);
  }
  void operator()(Flag flag, bool value) { wire.flags |= value ? static_cast<uint64_t>(flag) : 0; }
  void Unless(Flag flag, bool value) { (*this)(flag, !value); }
  void Data(std::string_view data) { wire.data = data; }

  WireMessage wire;
};

struct Decoder {
  void SetKind(Kind /*kind*/) {}
  template <typename T>
  void operator()(Number number, T& value) {
    value = static_cast<T>(wire.*number);
  }
  void operator()(Flag flag, bool& value) { value = wire.Has(flag); }
  void Unless(Flag flag, bool& value) { value = !wire.Has(flag); }
  void Data(std::string_view& data) { data = wire.data; }

  const WireMessage& wire;
};

void MapEntry(auto& map, EntryId& entry) {
  map(&W::index, entry.index);
  map(&W::log_term, entry.term);
}

void MapMembership(auto& map, EntryId& membership) {
  map(&W::commit, membership.index);
  map(&W::hint, membership.term);
}

void MapAcknowledgement(auto& map, Acknowledgement& acknowledgement) {
  map(&W::index, acknowledgement.synced);
  map(&W::hint, acknowledgement.matched);
}

void Map(auto& map, PreVoteRequest& message) {
  map.SetKind(Kind::kPreVoteRequest);
  map(&W::term, message.term);
  MapEntry(map, message.last_entry);
  MapMembership(map, message.membership);
}

void Map(auto& map, PreVoteResponse& message) {
  map.SetKind(Kind::kPreVoteResponse);
  map(&W::term, message.term);
  map.Unless(Flag::kRejected, message.granted);
  MapMembership(map, message.membership);
}

void Map(auto& map, VoteRequest& message) {
  map.SetKind(Kind::kVoteRequest);
  map(&W::term, message.term);
  MapEntry(map, message.last_entry);
  map(Flag::kTransfer, message.is_transfer);
  MapMembership(map, message.membership);
}

void Map(auto& map, VoteResponse& message) {
  map.SetKind(Kind::kVoteResponse);
  map(&W::term, message.term);
  map.Unless(Flag::kRejected, message.granted);
  MapMembership(map, message.membership);
}

void Map(auto& map, Farewell& message) {
  map.SetKind(Kind::kFarewell);
  MapMembership(map, message.membership);
}

void Map(auto& map, TimeoutNow& message) {
  map.SetKind(Kind::kTimeoutNow);
  map(&W::term, message.term);
  map(&W::commit, message.commit);
}

void Map(auto& map, Resignation& message) {
  map.SetKind(Kind::kResignation);
  map(&W::term, message.term);
}

void Map(auto& map, ReadIndexRequest& message) {
  map.SetKind(Kind::kReadIndexRequest);
  map(&W::term, message.term);
  map(&W::id, message.id);
}

void Map(auto& map, ReadIndexResponse& message) {
  map.SetKind(Kind::kReadIndexResponse);
  map(&W::term, message.term);
  map(&W::commit, message.commit);
  map(&W::id, message.grant.id);
  map(&W::index, message.grant.index);
}

void Map(auto& map, AppendRequest& message) {
  map.SetKind(Kind::kAppendRequest);
  map(&W::term, message.term);
  MapEntry(map, message.previous);
  map(&W::commit, message.commit);
  map.Data(message.entries);
  map(Flag::kProbe, message.is_probe);
  map(&W::id, message.read_grant.id);
  map(&W::hint, message.read_grant.index);
}

void Map(auto& map, AppendAccepted& message) {
  map.SetKind(Kind::kAppendResponse);
  map(&W::term, message.term);
  MapAcknowledgement(map, message.acknowledgement);
  map.Unless(Flag::kUnwatched, message.watched);
}

void Map(auto& map, AppendRejected& message) {
  map.SetKind(Kind::kAppendResponse);
  bool rejected = true;
  map(Flag::kRejected, rejected);
  map(&W::term, message.term);
  map(&W::index, message.previous);
  map(&W::hint, message.hint.index);
  map(&W::log_term, message.hint.term);
}

void Map(auto& map, Heartbeat& message) {
  map.SetKind(Kind::kHeartbeat);
  map(&W::term, message.term);
  MapEntry(map, message.acknowledged);
  map(&W::commit, message.commit);
  map(&W::id, message.read_round);
}

void Map(auto& map, HeartbeatResponse& message) {
  map.SetKind(Kind::kHeartbeatResponse);
  map(&W::term, message.term);
  MapAcknowledgement(map, message.acknowledgement);
  map(&W::id, message.read_round);
  map(Flag::kSlow, message.health.slow);
  map(Flag::kLeaving, message.health.leaving);
  map(Flag::kNeedsSnapshot, message.health.needs_snapshot);
  map(Flag::kDiverged, message.health.diverged);
  map(Flag::kCutOff, message.health.cut_off);
  map(Flag::kLagging, message.health.lagging);
  map(&W::commit, message.health.applied);
}

void Map(auto& map, CommitNotice& message) {
  map.SetKind(Kind::kCommitNotice);
  map(&W::term, message.term);
  map(&W::commit, message.commit);
}

void Map(auto& map, RemovalNotice& message) {
  map.SetKind(Kind::kRemovalNotice);
  MapMembership(map, message.membership);
}

void Map(auto& map, ForwardedProposal& message) {
  map.SetKind(message.kind == EntryKind::kNormal ? Kind::kForwardedProposal
                                                 : Kind::kForwardedChange);
  map(&W::term, message.term);
  map(&W::session, message.session);
  map(&W::id, message.request);
  map(&W::hint, message.incarnation);
  map(&W::sequence, message.sequence);
  map.Data(message.payload);
}

void Map(auto& map, ForwardedCall& message) {
  map.SetKind(Kind::kForwardedCall);
  map(&W::session, message.session);
  map(&W::id, message.request);
  map.Data(message.query);
}

void Map(auto& map, ForwardedResult& message) {
  map.SetKind(Kind::kForwardedResult);
  map(&W::session, message.session);
  map(&W::id, message.request);
  map(&W::hint, message.code);
  map.Data(message.payload);
}

void Map(auto& map, SnapshotBegin& message) {
  map.SetKind(Kind::kSnapshotBegin);
  map(&W::term, message.term);
  map(&W::id, message.transfer);
  MapEntry(map, message.last_entry);
}

void Map(auto& map, SnapshotChunk& message) {
  map.SetKind(Kind::kSnapshotChunk);
  map(&W::term, message.term);
  map(&W::id, message.transfer);
  map(&W::sequence, message.sequence);
  map(Flag::kLast, message.is_last);
  map.Data(message.data);
}

void Map(auto& map, SnapshotResponse& message) {
  map.SetKind(Kind::kSnapshotResponse);
  map(&W::id, message.transfer);
  map(&W::sequence, message.staged);
  map(Flag::kLast, message.done);
  map(Flag::kRejected, message.refused);
  map(&W::hint, message.store_format);
  map(&W::index, message.window);
}

void Map(auto& map, ApplierNote& message) {
  map.SetKind(Kind::kApplierNote);
  map.Data(message.note);
}

void Map(auto& map, InstanceRecords& message) {
  map.SetKind(message.lane == Lane::kBulk ? Kind::kBulkInstanceRecords
                                          : Kind::kControlInstanceRecords);
  map.Data(message.records);
}

void Map(auto& map, LaneMarker& message) {
  map.SetKind(Kind::kLaneMarker);
  map(&W::id, message.id);
  map.Data(message.padding);
}

void Map(auto& map, LaneMarkerArrived& message) {
  map.SetKind(Kind::kLaneReport);
  map(&W::id, message.id);
}

void Map(auto& map, LaneQuery& message) {
  map.SetKind(Kind::kLaneQuery);
  map(Flag::kStalled, message.stalled);
  map(Flag::kWantsPadding, message.wants_padding);
}

void Map(auto& map, LaneReport& message) {
  map.SetKind(Kind::kLaneReport);
  map(&W::index, message.received);
}

void Map(auto& /*map*/, UnknownMessage& /*message*/) {}

// `message` has the fields that the kind alone decides.
template <typename T>
PeerMessage Decode(const WireMessage& wire, T message = {}) {
  Decoder decoder{wire};
  Map(decoder, message);
  return message;
}

}  // namespace

WireMessage ToWire(const PeerMessage& message) {
  Encoder encoder;
  std::visit([&](auto copy) { Map(encoder, copy); }, message);
  return encoder.wire;
}

PeerMessage FromWire(const WireMessage& message) {
  switch (message.kind) {
    case Kind::kPreVoteRequest:
      return Decode<PreVoteRequest>(message);
    case Kind::kPreVoteResponse:
      return Decode<PreVoteResponse>(message);
    case Kind::kVoteRequest:
      return Decode<VoteRequest>(message);
    case Kind::kVoteResponse:
      return Decode<VoteResponse>(message);
    case Kind::kFarewell:
      return Decode<Farewell>(message);
    case Kind::kTimeoutNow:
      return Decode<TimeoutNow>(message);
    case Kind::kResignation:
      return Decode<Resignation>(message);
    case Kind::kReadIndexRequest:
      return Decode<ReadIndexRequest>(message);
    case Kind::kReadIndexResponse:
      return Decode<ReadIndexResponse>(message);
    case Kind::kAppendRequest:
      return Decode<AppendRequest>(message);
    case Kind::kAppendResponse:
      return message.Has(Flag::kRejected) ? Decode<AppendRejected>(message)
                                          : Decode<AppendAccepted>(message);
    case Kind::kHeartbeat:
      return Decode<Heartbeat>(message);
    case Kind::kHeartbeatResponse:
      return Decode<HeartbeatResponse>(message);
    case Kind::kCommitNotice:
      return Decode<CommitNotice>(message);
    case Kind::kRemovalNotice:
      return Decode<RemovalNotice>(message);
    case Kind::kForwardedProposal:
      return Decode(message, ForwardedProposal{.kind = EntryKind::kNormal});
    case Kind::kForwardedChange:
      return Decode(message, ForwardedProposal{.kind = EntryKind::kMembership});
    case Kind::kForwardedCall:
      return Decode<ForwardedCall>(message);
    case Kind::kForwardedResult:
      return Decode<ForwardedResult>(message);
    case Kind::kSnapshotBegin:
      return Decode<SnapshotBegin>(message);
    case Kind::kSnapshotChunk:
      return Decode<SnapshotChunk>(message);
    case Kind::kSnapshotResponse:
      return Decode<SnapshotResponse>(message);
    case Kind::kApplierNote:
      return Decode<ApplierNote>(message);
    case Kind::kControlInstanceRecords:
      return Decode(message, InstanceRecords{.lane = Lane::kControl});
    case Kind::kBulkInstanceRecords:
      return Decode(message, InstanceRecords{.lane = Lane::kBulk});
    case Kind::kLaneMarker:
      return Decode<LaneMarker>(message);
    case Kind::kLaneQuery:
      return Decode<LaneQuery>(message);
    case Kind::kLaneReport:
      return message.id != 0 ? Decode<LaneMarkerArrived>(message) : Decode<LaneReport>(message);
    case Kind::kUnknown:
      break;
  }
  return UnknownMessage{};
}

Lane LaneOf(Kind kind) {
  switch (kind) {
    case Kind::kAppendRequest:
    case Kind::kAppendResponse:
    case Kind::kCommitNotice:
    case Kind::kForwardedProposal:
    case Kind::kForwardedChange:
    case Kind::kForwardedCall:
    case Kind::kForwardedResult:
    case Kind::kSnapshotBegin:
    case Kind::kSnapshotChunk:
    case Kind::kBulkInstanceRecords:
    case Kind::kLaneMarker:
      return Lane::kBulk;
    default:
      return Lane::kControl;
  }
}

void AppendToBatch(std::string& batch, const WireMessage& message) {
  const auto kind = static_cast<uint64_t>(message.kind);
  size_t size = NumberSize(kind);
  for (const auto number : kNumbers) size += NumberSize(message.*number);
  if (!message.data.empty()) size += wire::BytesSize(kDataField, message.data.size());

  wire::AppendPrefix(batch, kMessagesField, size);
  wire::AppendNumber(batch, kKindField, kind);
  uint32_t field = kFirstNumberField;
  for (const auto number : kNumbers) wire::AppendNumber(batch, field++, message.*number);
  if (!message.data.empty()) wire::AppendBytes(batch, kDataField, message.data);
}

bool TakeFromBatch(std::string_view& batch, WireMessage& message) {
  wire::Field field;
  if (!wire::TakeField(batch, field)) return false;
  message = {};
  if (field.number != kMessagesField) return true;  // Of no kind, so it is ignored.
  for (std::string_view rest = field.bytes; !rest.empty();) {
    if (!wire::TakeField(rest, field)) return false;
    if (field.number == kKindField) {
      message.kind = static_cast<Kind>(field.value);
    } else if (field.number == kDataField) {
      message.data = field.bytes;
    } else if (field.number >= kFirstNumberField && field.number < kDataField) {
      message.*kNumbers[field.number - kFirstNumberField] = field.value;
    }
  }
  return true;
}

}  // namespace bulkhead::raft
