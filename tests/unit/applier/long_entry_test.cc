// Entries that are applied in slices, and what others see meanwhile.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemons/applier/link/inbox.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using testing::IsEmpty;

constexpr int kKeys = 60;
constexpr const char* kEverything = R"(range { key: "\0" range_end: "\0" })";

// Each deletes all the keys that Fill puts.
const std::array kLongEntries = {
    R"(delete_range { key: "k" range_end: "l" prev_kv: true })",
    R"(txn { compare { key: "k" range_end: "l" target: VERSION result: GREATER version: 0 }
             success { request_put { key: "k10" value: "again" lease: 9 } }
             success { request_put { key: "new" lease: 9 } }
             success { request_delete_range { key: "k" range_end: "l" } } })",
    R"(lease_expiry { leases { id: 7 grant_index: 1 } leases { id: 8 grant_index: 2 } })"};

class LongEntryTest : public testing::TestWithParam<const char*>, protected Member {
 protected:
  LongEntryTest() {
    options.slice_bytes = 16 << 10;
    Fill(*this);
  }

  static void Fill(Member& member) {
    member.Start();
    for (const char* id : {"7", "8", "9"}) {
      member.Write(std::string("lease_grant { TTL: 60 ID: ") + id + "}");
    }
    for (int i = 0; i < kKeys; ++i) {
      member.Put("k" + std::to_string(i), std::string(i % 8 != 1 ? 5 : 1000, 'v'), 7 + i / 30);
    }
    member.Settle();
  }

  // All that a client can read without waiting for the log.
  static std::vector<std::string> Observe(Member& member) {
    std::vector<std::string> answers;
    for (const char* query :
         {kEverything, R"(range { key: "k1" })", "lease_leases {}",
          R"(range { key: "k" range_end: "l" count_only: true })", "hash_kv {}"}) {
      answers.push_back(member.ReadAtOnce(query).bytes);
    }
    return answers;
  }

  uint64_t Begin(const char* entry) {
    const uint64_t request = Submit(FromText<pb::InternalRaftRequest>(entry));
    OneTurn();
    return request;
  }

  // A leader call, as Raft passes it on. Returns how many have been answered since the last time.
  size_t Renew(int64_t lease) {
    ipcpb::Query query;
    query.mutable_lease_keep_alive()->set_id(lease);
    Deliver(kRaft, ipc::RoutedQuery{1, 1, kOtherId, term}, query.SerializeAsString());
    return Take<ipc::RoutedResult>(raft).size();
  }
};

TEST_P(LongEntryTest, ReadersAndWatchersSeeAllOfItOrNone) {
  Member whole;
  Fill(whole);
  const Answer expected = whole.Write(GetParam());
  const std::vector<std::string> before = Observe(*this);
  Deliver(kApi, ipc::WatchSync{1, 1});
  const uint64_t request = Begin(GetParam());
  int slices = 0;
  for (; !answers[request].done && !answers[request].applied; ++slices) {
    ASSERT_EQ(Observe(*this), before) << slices;
    ASSERT_THAT(Take<ipc::Events>(api), IsEmpty());
    OneTurn();
  }
  EXPECT_GT(slices, 5);
  EXPECT_EQ(Take<ipc::ApplyProgress>(raft).back().header.slices, slices);
  EXPECT_EQ(Await(request).bytes, expected.bytes);
  EXPECT_EQ(Observe(*this), Observe(whole));
  EXPECT_EQ(Status().dbsize(), whole.Status().dbsize());
}

TEST_P(LongEntryTest, ACrashAfterAnySliceTakesItBackAndTheLogBringsItAgain) {
  Member whole;
  Fill(whole);
  const std::vector<std::string> before = Observe(whole);
  whole.Write(GetParam());
  Begin(GetParam());
  const LogEntry entry = log.back();
  for (int slices = 0; slices < 6; ++slices) {
    Stop();  // It flushes the half that is applied.
    log.pop_back();
    Start();
    ASSERT_EQ(Observe(*this), before) << slices;
    Append(entry.payload);
    for (int i = 0; i < slices; ++i) OneTurn();
  }
  Settle();
  EXPECT_EQ(Observe(*this), Observe(whole));
  for (Member* member : std::initializer_list<Member*>{this, &whole}) {
    member->Write("lease_revoke { ID: 9 }");
    EXPECT_EQ(member->Count(), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(EachKind, LongEntryTest, testing::ValuesIn(kLongEntries),
                         [](const auto& each) { return std::to_string(each.index); });

TEST_F(LongEntryTest, EventsComeWholeAndEarlierOnesDoNotWaitForThem) {
  Deliver(kApi, ipc::WatchSync{1, 1});
  Put("earlier", "");
  Begin(kLongEntries[0]);
  ASSERT_EQ(Take<ipc::Events>(api).at(0).header.last_revision, kKeys + 2);
  Turn();
  const auto events = Take<ipc::Events>(api);
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(DescribeEvents(events[0].payload).size(), kKeys);
}

TEST_F(LongEntryTest, AWatcherThatComesHalfWayIsToldToReadItAsHistory) {
  Begin(kLongEntries[0]);
  Deliver(kApi, ipc::WatchSync{1, 1});
  EXPECT_EQ(Take<ipc::WatchMark>(api).at(0).header.revision, kKeys + 1);
  Turn();
  EXPECT_THAT(Take<ipc::Events>(api), IsEmpty());
  EXPECT_EQ(Take<ipc::WatchMark>(api).at(0).header.revision, kKeys + 2);
}

TEST_F(LongEntryTest, LaterEntriesAndLinearizableReadsWaitForIt) {
  Begin(kLongEntries[0]);
  Put("k-later", "");
  linearizable = true;
  EXPECT_EQ(Count(), 1);
}

TEST_F(LongEntryTest, ARenewalOvertakesEntriesUnlessTheyConcernItsLease) {
  Lead();
  Begin("lease_revoke { ID: 7 }");
  Put("waits", "");
  EXPECT_EQ(Renew(9), 1);
  EXPECT_EQ(Renew(7), 0);
  Submit(FromText<pb::InternalRaftRequest>("lease_grant { ID: 10 TTL: 60 }"));
  EXPECT_EQ(Renew(10), 0);
  EXPECT_EQ(Renew(9), 1);
  Submit(FromText<pb::InternalRaftRequest>("auth_enable {}"));
  EXPECT_EQ(Renew(9), 0);
  Turn();
  std::vector<int64_t> ttls;
  for (const auto& result : Take<ipc::RoutedResult>(raft)) {
    ttls.push_back(Answer{.bytes = result.payload}.As<pb::LeaseKeepAliveResponse>().ttl());
  }
  EXPECT_THAT(ttls, testing::ElementsAre(0, 60, 60));
}

TEST_F(LongEntryTest, AFullInboxLeavesMessagesInTheRing) {
  Begin(kLongEntries[0]);
  for (size_t bytes = 0; bytes < Inbox::kBytesMax; bytes += 1 << 20) {
    EXPECT_FALSE(raft.paused);
    Put("large", std::string(1 << 20, 'v'));
  }
  EXPECT_TRUE(raft.paused);
  Turn();
  EXPECT_FALSE(raft.paused);
}

TEST_F(LongEntryTest, ARaftThatStartsHalfWayLearnsThatItWasApplied) {
  Begin(kLongEntries[0]);
  applier->OnDetach(kRaft);
  applier->OnAttach(kRaft, raft);
  Turn();
  raft.sent.clear();  // Raft ignores progress while it waits for its log.
  Deliver(kRaft, ipc::ReplayTo{log.size()});
  DeliverEntry(log.size());
  Turn();
  EXPECT_EQ(Take<ipc::ApplyProgress>(raft).at(0).header.applied_index, log.size());
  EXPECT_EQ(Take<ipc::Watched>(raft).size(), 1);
}

TEST(PurgePaceTest, ThePurgeKeepsUpWithLongEntriesThatComeBackToBack) {
  constexpr int kRounds = 8;
  constexpr int kKeysEach = 8000;
  Member member;
  member.options.slice_bytes = 256 << 10;
  member.Start();
  for (int i = 0; i < kRounds * kKeysEach; ++i) {
    member.Put(std::to_string(i % kRounds) + "/" + std::to_string(i), "");
  }
  const uint64_t compaction = member.Submit(FromText<pb::InternalRaftRequest>(
      "compaction { physical: true revision: " + std::to_string(kRounds * kKeysEach) + " }"));
  uint64_t last = 0;
  for (int i = 0; i < kRounds; ++i) {
    pb::InternalRaftRequest request;
    request.mutable_delete_range()->set_key(std::to_string(i));
    request.mutable_delete_range()->set_range_end(std::to_string(i + 1));
    last = member.Submit(request);
  }
  // No background task runs, as when the machine is too busy for them.
  while (!member.answers[compaction].done && !member.answers[last].done) member.OneTurn();
  EXPECT_FALSE(member.answers[last].done);
}

TEST(DeadRowsTest, ScansThatCrossManyOverwrittenRowsCauseAFlush) {
  for (const int versions : {1, 8}) {
    Member member;
    member.Start();
    for (int i = 0; i < 1000 * versions; ++i) member.Put(std::to_string(i % 1000), "");
    member.Settle();
    for (int i = 0; i < 300; ++i) member.Read(kEverything);
    member.Advance(std::chrono::seconds(2));
    member.Settle();
    EXPECT_EQ(Take<ipc::ApplyProgress>(member.raft).back().header.flushed_index > 0, versions > 1);
  }
}

TEST(DeletedRunTest, EachSliceCrossesOnlyPartOfALongRunOfDeletedRows) {
  constexpr size_t kRuns = 20;
  Member member;
  member.Start();
  for (size_t i = 0; i < kRuns * kDeletedRunRows; ++i)
    member.Put(std::to_string(1'000'000 + i), "");
  member.Turn();
  // A read that began before these keys were deleted keeps their rows, and must still see each.
  const uint64_t earlier = member.Ask(R"(range { key: "1" range_end: "2" keys_only: true })");
  member.Submit(
      FromText<pb::InternalRaftRequest>(R"(delete_range { key: "1000001" range_end: "2" })"));
  member.Put("1050000", "");
  member.Put("1999999", "");
  member.Turn();
  for (const char* entry :
       {R"(txn { compare { key: "1" range_end: "2" target: VERSION version: 1 } })",
        R"(delete_range { key: "1" range_end: "2" })"}) {
    member.Submit(FromText<pb::InternalRaftRequest>(entry));
    size_t slices = 0;
    for (member.OneTurn(); member.host.wake_at <= member.host.now; member.OneTurn()) ++slices;
    EXPECT_GE(slices, kRuns / 4) << entry;
  }
  EXPECT_TRUE(member.answers[member.next_request - 2].As<pb::TxnResponse>().succeeded());
  EXPECT_EQ(member.answers[member.next_request - 1].As<pb::DeleteRangeResponse>().deleted(), 3);
  EXPECT_EQ(member.Await(earlier).As<pb::RangeResponse>().kvs_size(), kRuns * kDeletedRunRows);
}

TEST(ReadOnlyTxnTest, ComparesOverManyKeysLeaveTheAppliersThread) {
  Member member;
  member.Start();
  for (int i = 0; i < 3000; ++i) member.Put("k" + std::to_string(i), "v");
  member.Settle();
  const auto ask = [&](const std::string& last_value) {
    return member.Ask(R"(txn { compare { key: "k" range_end: "l" target: VALUE value: "v" }
                               compare { key: "k999" range_end: "l" target: VALUE value: ")" +
                      last_value + R"(" }
                               success { request_range { key: "k1" } }
                               failure { request_range { key: "k1" revision: 9999 } } })");
  };
  const uint64_t holds = ask("v");
  const uint64_t fails = ask("w");
  member.Put("k1", "changed after the read began");
  member.Turn();
  EXPECT_FALSE(member.answers[holds].done);
  const auto response = member.Await(holds).As<pb::TxnResponse>();
  EXPECT_TRUE(response.succeeded());
  EXPECT_EQ(response.responses(0).response_range().kvs(0).value(), "v");
  EXPECT_TRUE(absl::IsOutOfRange(member.Await(fails).status));
}

TEST(PurgeTest, KeepsPaceWithWritersThoughItsThreadNeverRuns) {
  Member member;
  member.Start();
  int64_t size_after_two_rounds = 0;
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i < 6000; ++i) {
      member.Put(std::to_string(i % 100), "value");
      if (i % 200 == 0) member.Turn();
    }
    member.Turn();
    const int64_t size = member.ReadAtOnce("status {}").As<pb::StatusResponse>().dbsize();
    if (round == 1) size_after_two_rounds = size;
    if (round > 1) {
      ASSERT_LT(size, size_after_two_rounds * 11 / 10) << round;
    }
    member.Submit(FromText<pb::InternalRaftRequest>(
        "compaction { revision: " + std::to_string(6000 * (round + 1)) + "}"));
  }
}

}  // namespace
}  // namespace bulkhead::applier
