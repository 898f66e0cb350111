// What a front end is sent: events, history, marks and statuses, also when it is slow.

#include <cstring>

#include "shared/ipc/events.h"
#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

using FrontEndsTest = ApplierTest;

TEST_F(FrontEndsTest, HistoryPagesAreBoundedAndKeepRevisionsWhole) {
  Start();
  Fill(300, 10'000);
  Write("delete_range { " + kAll + " }");
  const auto read = [&](const std::string& fields) {
    const std::string bytes = Read("history { " + fields + " }").bytes;
    ipc::HistoryPage page{};
    std::memcpy(&page, bytes.data(), sizeof page);
    return std::pair(page.next_revision, DescribeEvents(bytes.substr(sizeof page)).size());
  };
  EXPECT_EQ(read(kAll + " first_revision: 1"), std::pair(107L, 105UL));
  EXPECT_EQ(read(kAll + " first_revision: 302 prev_kv: true"), std::pair(303L, 300UL));
  EXPECT_EQ(read(kAll + " first_revision: 900"), std::pair(900L, 0UL));
  Fill(17'000, 0);
  EXPECT_EQ(read(R"(key: "other" first_revision: 303)"), std::pair(303L + 16384, 0UL));
}

TEST_F(FrontEndsTest, MarkFollowsEarlierEventsAndEventsStopWhenUnwanted) {
  Start();
  Deliver(kApi, ipc::WatchSync{1, 1});
  api.sent.clear();
  Put("a", "1");
  Put("a", "2");
  Deliver(kApi, ipc::WatchSync{2, 0});
  Put("a", "3");
  Turn();
  Take<ipc::StoreStatus>(api);
  ASSERT_EQ(api.sent.size(), 2);
  EXPECT_EQ(DescribeEvents(api.sent[0].payload).size(), 2);
  EXPECT_EQ(api.sent[1].View().As<ipc::WatchMark>().token, 2);
  EXPECT_EQ(api.sent[1].View().As<ipc::WatchMark>().revision, 3);
}

TEST_F(FrontEndsTest, SlowFrontEndLosesEventsAndThenResultsButIsTold) {
  Start();
  Deliver(kApi, ipc::WatchSync{1, 1});
  const uint64_t epoch = Take<ipc::StoreStatus>(api).back().header.epoch;
  api.sent.clear();
  api.backlog = 8 << 20;
  EXPECT_OK(Write(R"(put { key: "a" })").status);
  const uint64_t query = Ask(R"(range { key: "a" })");
  api.backlog = 100 << 20;
  Submit(FromText<pb::InternalRaftRequest>(R"(put { key: "b" })"));
  Turn();
  EXPECT_TRUE(answers.empty());
  EXPECT_TRUE(Take<ipc::Events>(api).empty());

  api.backlog = 0;
  EXPECT_EQ(Await(query).As<pb::RangeResponse>().count(), 1);
  EXPECT_NE(Take<ipc::StoreStatus>(api).back().header.epoch, epoch);
  const auto marks = Take<ipc::WatchMark>(api);
  ASSERT_EQ(marks.size(), 1);
  EXPECT_EQ(marks[0].header.token, 0);
  EXPECT_EQ(marks[0].header.revision, 3);
}

TEST_F(FrontEndsTest, FrontEndIsWokenWhenSpaceIsFreedButNotWhenItIsUsed) {
  Start();
  const auto last_status = [this] {
    return *std::find_if(api.sent.rbegin(), api.sent.rend(),
                         [](const auto& sent) { return sent.type == ipc::Type::kStoreStatus; });
  };
  Put("a", "old");
  Put("a", "new");
  Turn();
  const auto grown = last_status();
  EXPECT_FALSE(grown.wake);
  EXPECT_OK(Write("compaction { revision: 3 physical: true }").status);
  Settle();
  EXPECT_LT(last_status().View().As<ipc::StoreStatus>().db_size,
            grown.View().As<ipc::StoreStatus>().db_size);
  EXPECT_TRUE(last_status().wake);
}

TEST_F(FrontEndsTest, SlowFrontEndStillGetsTheAnswersThatItWaitsForWithoutLimit) {
  Start();
  Put("a", "");
  const uint64_t query = Ask("defragment {}");
  const uint64_t compaction =
      Submit(FromText<pb::InternalRaftRequest>("compaction { revision: 2 physical: true }"));
  api.backlog = 100 << 20;
  Turn();
  Settle();
  EXPECT_TRUE(answers[query].done);
  EXPECT_TRUE(answers[compaction].done);
}

TEST_F(FrontEndsTest, StatusOfANewTermFollowsTheResultsOfTheOld) {
  Start();
  Put("a", "");
  api.sent.clear();
  Submit(FromText<pb::InternalRaftRequest>(R"(put { key: "b" })"));
  SetRole(2, kOtherId);
  Append("");
  ASSERT_EQ(api.sent.size(), 2);
  EXPECT_EQ(api.sent[0].type, ipc::Type::kResult);
  EXPECT_EQ(api.sent[1].View().As<ipc::StoreStatus>().applied_term, 2);
  api.sent.clear();
  Put("c", "");
  Turn();
  EXPECT_FALSE(Take<ipc::StoreStatus>(api).at(0).wake);
}

}  // namespace
}  // namespace bulkhead::applier
