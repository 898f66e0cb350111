// What a front end is sent: events, history, marks and statuses, also when it is slow.

#include <absl/strings/str_cat.h>

#include <cstring>

#include "shared/ipc/events.h"
#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

class FrontEndsTest : public ApplierTest {
 protected:
  // Where the next page begins, and how many events this page has.
  std::string ReadHistory(const std::string& fields) {
    const std::string bytes = Read("history { " + fields + " }").bytes;
    std::memcpy(&page_, bytes.data(), sizeof page_);
    return absl::StrCat(page_.next_revision, ".", page_.next_change, " ",
                        DescribeEvents(bytes.substr(sizeof page_)).size());
  }

  // Makes the applier skip the events that follow, until the backlog is cleared.
  void FallBehind() {
    api.backlog = 8 << 20;
    for (int i = 0; i < 5; ++i) {
      Put("large" + std::to_string(i), std::string(1 << 20, 'v'));
      Turn();
    }
    api.sent.clear();
  }

  ipc::HistoryPage page_{};
};

TEST_F(FrontEndsTest, HistoryPagesAreBoundedAndSplitOnlyALargeRevision) {
  Start();
  Fill(300, 10'000);
  Write("delete_range { " + kAll + " }");
  const std::string with_prev_kv = "ranges {} prev_kv_ranges {} ";
  EXPECT_EQ(ReadHistory("ranges {} first_revision: 1"), "107.0 105");
  EXPECT_EQ(ReadHistory("ranges {} first_revision: 2 last_revision: 11"), "12.0 10");
  EXPECT_EQ(ReadHistory("ranges {} first_revision: 302"), "303.0 300");
  EXPECT_EQ(ReadHistory(with_prev_kv + "first_revision: 300"), "302.0 2");
  EXPECT_EQ(ReadHistory(with_prev_kv + "first_revision: 302"), "302.209 209");
  EXPECT_EQ(ReadHistory(with_prev_kv + "first_revision: 302 first_change: 209"), "303.0 91");
  EXPECT_EQ(ReadHistory("ranges {} first_revision: 900"), "900.0 0");
  Fill(17'000, 0);
  EXPECT_EQ(ReadHistory(R"(ranges { begin: "other" end: "others" } first_revision: 303)"),
            absl::StrCat(303 + 16384, ".0 0"));
}

TEST_F(FrontEndsTest, LargeResultsNeitherSkipEventsNorQueueAheadOfThem) {
  Start();
  Put("large", std::string(1 << 20, 'v'));
  Deliver(kApi, ipc::WatchSync{1, 1});
  api.backlog = 1 << 20;
  std::vector<uint64_t> reads(10);
  for (uint64_t& read : reads) read = Ask(R"(range { key: "large" })");
  api.backlog = 8 << 20;
  Put("a", "1");
  const uint64_t small = Ask(R"(range { key: "a" })");
  Turn();
  EXPECT_EQ(Take<ipc::Events>(api).size(), 1);
  EXPECT_TRUE(answers[small].done);
  EXPECT_FALSE(answers[reads[1]].done);
  api.backlog = 0;
  for (const uint64_t read : reads) EXPECT_EQ(Await(read).As<pb::RangeResponse>().count(), 1);
}

TEST_F(FrontEndsTest, StatusOfANewTermFollowsLargeResultsToo) {
  Start();
  Put("a", std::string(100'000, 'v'));
  api.backlog = 1 << 20;
  api.sent.clear();
  Submit(FromText<pb::InternalRaftRequest>(R"(put { key: "a" prev_kv: true })"));
  SetRole(2, kOtherId);
  Append("");
  ASSERT_EQ(api.sent.size(), 2);
  EXPECT_EQ(api.sent[0].type, ipc::Type::kResult);
}

TEST_F(FrontEndsTest, AGapOutlivesCompactionsUntilItHasBeenRead) {
  Start();
  Deliver(kApi, ipc::WatchSync{1, 1});
  FallBehind();
  for (const char* const revision : {"8", "10"}) {
    Put("a", "1");
    Write(R"(delete_range { key: "a" })");
    EXPECT_OK(Write(absl::StrCat("compaction { physical: true revision: ", revision, "}")).status);
  }
  api.backlog = 0;
  Settle();
  const std::string query = R"(ranges { begin: "a" end: "b" } first_revision: )";
  EXPECT_EQ(ReadHistory(query + "7"), "7.0 0");
  EXPECT_EQ(page_.compact_revision, 10);
  EXPECT_EQ(ReadHistory(query + "7 is_gap: true"), "9.0 2");
  EXPECT_EQ(ReadHistory(query + "9 is_gap: true"), "11.0 2");
  EXPECT_EQ(page_.compact_revision, 8);
  Deliver(kApi, ipc::WatchSync{.token = 2, .wants_events = 1, .caught_up_to = 10});
  EXPECT_EQ(ReadHistory(query + "9 is_gap: true"), "9.0 0");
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
  FallBehind();
  api.backlog = 32 << 20;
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
  EXPECT_EQ(marks[0].header.revision, 8);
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
