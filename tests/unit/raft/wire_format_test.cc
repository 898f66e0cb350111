#include "daemons/raft/protocol/wire_format.h"

#include <gtest/gtest.h>

#include <set>

#include "proto/bulkhead/peer.pb.h"
#include "tests/unit/raft/literals.h"

namespace bulkhead::raft {
namespace {

// The right-hand sides are what release 0.1.0 sends and expects: kind, term, index, log_term,
// commit, hint, id, session, sequence, flags and data.
TEST(WireFormatTest, EachMessageKeepsItsReleasedFields) {
  const Term term = 2_term;
  const EntryId entry{3_index, 4_term};
  const EntryId membership{5_index, 6_term};
  const Index commit = 5_index;
  const Acknowledgement ack{.synced = 3_index, .matched = 6_index};
  const auto health = [&](Health is) { return HeartbeatResponse{term, ack, 7, is}; };
  const std::vector<std::pair<PeerMessage, WireMessage>> cases = {
      {UnknownMessage{}, {}},
      {PreVoteRequest{term, entry, membership}, {Kind{1}, 2, 3, 4, 5, 6}},
      {PreVoteResponse{term, true, membership}, {Kind{2}, 2, 0, 0, 5, 6}},
      {PreVoteResponse{term, false, membership}, {Kind{2}, 2, 0, 0, 5, 6, 0, 0, 0, 1}},
      {VoteRequest{term, entry, true, membership}, {Kind{3}, 2, 3, 4, 5, 6, 0, 0, 0, 2}},
      {VoteResponse{term, true, membership}, {Kind{4}, 2, 0, 0, 5, 6}},
      {VoteResponse{term, false, membership}, {Kind{4}, 2, 0, 0, 5, 6, 0, 0, 0, 1}},
      {AppendRequest{term, entry, commit, "d", true, {7, 6_index}},
       {Kind{5}, 2, 3, 4, 5, 6, 7, 0, 0, 4, "d"}},
      {AppendAccepted{term, ack, true}, {Kind{6}, 2, 3, 0, 0, 6}},
      {AppendAccepted{term, ack, false}, {Kind{6}, 2, 3, 0, 0, 6, 0, 0, 0, 4096}},
      {AppendRejected{term, 3_index, {6_index, 4_term}}, {Kind{6}, 2, 3, 4, 0, 6, 0, 0, 0, 1}},
      {Heartbeat{term, entry, commit, 7}, {Kind{7}, 2, 3, 4, 5, 0, 7}},
      {health({.slow = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 16}},
      {health({.leaving = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 32}},
      {health({.needs_snapshot = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 64}},
      {health({.diverged = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 256}},
      {health({.cut_off = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 512}},
      {health({.lagging = true}), {Kind{8}, 2, 3, 0, 0, 6, 7, 0, 0, 8192}},
      {health({.applied = 5_index}), {Kind{8}, 2, 3, 0, 5, 6, 7}},
      {CommitNotice{term, commit}, {Kind{9}, 2, 0, 0, 5}},
      {TimeoutNow{term, commit}, {Kind{10}, 2, 0, 0, 5}},
      {ReadIndexRequest{term, 7}, {Kind{11}, 2, 0, 0, 0, 0, 7}},
      {ReadIndexResponse{term, commit, {7, 3_index}}, {Kind{12}, 2, 3, 0, 5, 0, 7}},
      {Farewell{membership}, {Kind{13}, 0, 0, 0, 5, 6}},
      {Resignation{term}, {Kind{14}, 2}},
      {RemovalNotice{membership}, {Kind{20}, 0, 0, 0, 5, 6}},
      {ForwardedProposal{term, EntryKind::kNormal, 8, 7, 6, 9, "d"},
       {Kind{21}, 2, 0, 0, 0, 6, 7, 8, 9, 0, "d"}},
      {ForwardedProposal{term, EntryKind::kMembership}, {Kind{22}, 2}},
      {ForwardedCall{8, 7, "d"}, {Kind{23}, 0, 0, 0, 0, 0, 7, 8, 0, 0, "d"}},
      {ForwardedResult{8, 7, 6, "d"}, {Kind{24}, 0, 0, 0, 0, 6, 7, 8, 0, 0, "d"}},
      {SnapshotBegin{term, 7, entry}, {Kind{25}, 2, 3, 4, 0, 0, 7}},
      {SnapshotChunk{term, 7, 9, true, "d"}, {Kind{26}, 2, 0, 0, 0, 0, 7, 0, 9, 8, "d"}},
      {SnapshotResponse{7, 9, true, false}, {Kind{27}, 0, 0, 0, 0, 0, 7, 0, 9, 8}},
      {SnapshotResponse{7, 9, false, true}, {Kind{27}, 0, 0, 0, 0, 0, 7, 0, 9, 1}},
      {SnapshotResponse{.transfer = 7, .store_format = 6}, {Kind{27}, 0, 0, 0, 0, 6, 7}},
      {SnapshotResponse{.transfer = 7, .window = 5}, {Kind{27}, 0, 5, 0, 0, 0, 7}},
      {ApplierNote{"d"}, {.kind = Kind{30}, .data = "d"}},
      {InstanceRecords{Lane::kControl, "d"}, {.kind = Kind{31}, .data = "d"}},
      {InstanceRecords{Lane::kBulk, "d"}, {.kind = Kind{32}, .data = "d"}},
      {LaneMarker{7, "d"}, {.kind = Kind{33}, .id = 7, .data = "d"}},
      {LaneQuery{.stalled = true}, {.kind = Kind{34}, .flags = 1024}},
      {LaneQuery{.wants_padding = true}, {.kind = Kind{34}, .flags = 2048}},
      {LaneMarkerArrived{7}, {.kind = Kind{35}, .id = 7}},
      {LaneReport{3}, {.kind = Kind{35}, .index = 3}}};

  std::set<size_t> covered;
  for (const auto& [message, wire] : cases) {
    SCOPED_TRACE(static_cast<uint64_t>(wire.kind));
    covered.insert(message.index());
    EXPECT_EQ(ToWire(message), wire);
    EXPECT_EQ(FromWire(wire).index(), message.index());
    EXPECT_EQ(ToWire(FromWire(wire)), wire);
  }
  EXPECT_EQ(covered.size(), std::variant_size_v<PeerMessage>);
  EXPECT_TRUE(std::holds_alternative<UnknownMessage>(FromWire({Kind{999}, 9})));
}

TEST(WireFormatTest, IsWhatTheProtoFileSays) {
  EntryRun run(8_index);
  run.Add({3_term, EntryKind::kMembership, "payload"});
  std::string bytes;
  AppendToBatch(bytes, {Kind::kAppendRequest, 2, 3, 4, 5, 6, 7, 8, UINT64_MAX, 10,
                        run.Read(8_index, 8_index).bytes});

  peerpb::Entries entries;
  auto& entry = *entries.add_entries();
  entry.set_term(3);
  entry.set_kind(1);
  entry.set_payload("payload");
  peerpb::Batch batch;
  auto& expected = *batch.add_messages();
  expected.set_kind(5);
  expected.set_term(2);
  expected.set_index(3);
  expected.set_log_term(4);
  expected.set_commit(5);
  expected.set_hint(6);
  expected.set_id(7);
  expected.set_session(8);
  expected.set_sequence(UINT64_MAX);
  expected.set_flags(10);
  expected.set_data(entries.SerializeAsString());
  EXPECT_EQ(bytes, batch.SerializeAsString());

  WireMessage message;
  for (size_t size = 1; size < bytes.size(); ++size) {
    std::string_view cut(bytes.data(), size);
    EXPECT_FALSE(TakeFromBatch(cut, message));
  }
  std::string_view whole = bytes;
  ASSERT_TRUE(TakeFromBatch(whole, message));
  EXPECT_EQ(message.sequence, UINT64_MAX);
  EXPECT_EQ(message.data, expected.data());
}

}  // namespace
}  // namespace bulkhead::raft
