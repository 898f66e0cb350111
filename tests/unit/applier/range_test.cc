// Long ranges: parts and credit, paging, prefetching, streams and sorts.

#include <absl/strings/str_cat.h>

#include "shared/api/errors.h"
#include "shared/api/text.h"
#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

using Texts = std::vector<std::string>;
using RangeTest = ApplierTest;

TEST_F(RangeTest, LargeRangeComesInPartsUnderCreditFromOneState) {
  Start();
  Fill(500, 10'000);
  const uint64_t id = Ask("range { " + kAll + " }");
  Settle();
  EXPECT_EQ(answers[id].parts, 1);
  EXPECT_LT(answers[id].bytes.size(), 1'100'000);

  Write("delete_range { " + kAll + " }");
  Write("compaction { revision: 502 physical: true }");
  Settle();
  EXPECT_EQ(answers[id].parts, 1);

  const Answer answer = Await(id);
  EXPECT_EQ(answer.parts, 5);
  const auto response = answer.As<pb::RangeResponse>();
  EXPECT_EQ(response.header().revision(), 501);
  EXPECT_EQ(response.count(), 500);
  ASSERT_EQ(response.kvs_size(), 500);
  for (int i = 0; i < 500; ++i) ASSERT_EQ(response.kvs(i).key(), NumberedKey(i));
}

TEST_F(RangeTest, RecordsAfterTheFirstPartFollowOnInEveryOrder) {
  Start();
  constexpr int kKeys = 90;
  const auto value = [](int i) { return std::string(30'000, static_cast<char>('!' + i)); };
  for (int i = 0; i < kKeys; ++i) {
    pb::InternalRaftRequest put;
    put.mutable_put()->set_key(NumberedKey(i));
    put.mutable_put()->set_value(value(i));
    Write(OneLine(put));
  }
  const auto expect = [&](const pb::RangeResponse& response, int count, bool descends) {
    EXPECT_EQ(response.count(), kKeys);
    EXPECT_EQ(response.more(), count < kKeys);
    ASSERT_EQ(response.kvs_size(), count);
    for (int i = 0; i < count; ++i) {
      const int number = descends ? kKeys - 1 - i : i;
      ASSERT_EQ(response.kvs(i).key(), NumberedKey(number));
      ASSERT_TRUE(response.kvs(i).value() == value(number)) << i;
    }
  };
  for (const std::string order :
       {"", " sort_order: DESCEND", " sort_order: DESCEND sort_target: MOD"}) {
    for (const int limit : {20, 34, 35, 36, 70, kKeys}) {
      SCOPED_TRACE(order + " " + std::to_string(limit));
      const std::string range = absl::StrCat(" { ", kAll, order, " limit: ", limit, " }");
      expect(Read("range" + range).As<pb::RangeResponse>(), limit, !order.empty());
      const std::string op = " success { request_range" + range + " }";
      const auto txn = Read(absl::StrCat("txn {", op, op, op, " }")).As<pb::TxnResponse>();
      ASSERT_EQ(txn.responses_size(), 3);
      for (const pb::ResponseOp& each : txn.responses())
        expect(each.response_range(), limit, !order.empty());
    }
  }
}

TEST_F(RangeTest, CancelEndsAReadWhetherWaitingOrRunning) {
  Start();
  Fill(500, 10'000);
  const uint64_t waiting = Ask("range { " + kAll + " }");
  Settle();
  const uint64_t running = Ask("range { " + kAll + " }");
  Turn();
  Deliver(kApi, ipc::Cancel{waiting});
  Deliver(kApi, ipc::Cancel{running});
  GiveCredit(waiting);
  Settle();
  EXPECT_EQ(answers[waiting].parts, 1);
  EXPECT_FALSE(answers.contains(running));
}

TEST_F(RangeTest, PagingCountsOnlyOnce) {
  Start();
  Fill(5000, 10);
  for (int i = 0; i < 2000; ++i) Put("z", "");  // A count must read the changes since its revision.
  Turn();
  std::string key = "k";
  for (int page = 0; page < 5; ++page) {
    const uint64_t id =
        Ask("range { key: \"" + key + R"(" range_end: "l" limit: 100 revision: 5001 })");
    Turn();
    // Counting is more than the applier's own thread takes on.
    EXPECT_EQ(answers[id].done, page > 0);
    const auto response = Await(id).As<pb::RangeResponse>();
    EXPECT_EQ(response.count(), 5000 - 100 * page);
    EXPECT_TRUE(response.more());
    key = response.kvs(99).key() + "\\0";
    Put(NumberedKey(6000 + page), "later");
  }
}

class PagedListTest : public ApplierTest {
 protected:
  static constexpr int kKeys = 3500;
  static constexpr int kLimit = 1000;

  // Asks for the page that begins with this key of those that Fill wrote.
  uint64_t AskPage(int first, const std::string& options = "") {
    const std::string key = first == 0 ? "k" : NumberedKey(first - 1) + "\\0";
    const uint64_t id =
        Ask("range { key: \"" + key + R"(" range_end: "l" limit: )" + std::to_string(kLimit) +
            " revision: " + std::to_string(kKeys + 1) + " " + options + " }");
    Turn();
    return id;
  }

  void ExpectPage(uint64_t id, int first, size_t value_size) {
    const auto response = Await(id).As<pb::RangeResponse>();
    EXPECT_EQ(response.count(), kKeys - first);
    EXPECT_EQ(response.more(), kKeys - first > kLimit);
    ASSERT_EQ(response.kvs_size(), std::min(kLimit, kKeys - first));
    for (int i = 0; i < response.kvs_size(); ++i) {
      ASSERT_EQ(response.kvs(i).key(), NumberedKey(first + i));
      ASSERT_EQ(response.kvs(i).version(), 1);
      ASSERT_EQ(response.kvs(i).value().size(), value_size);
    }
  }

  // After these, the third page is due to be read ahead.
  void BeginList(size_t value_size) {
    Start();
    Fill(kKeys, value_size);
    Settle();
    for (const int first : {0, kLimit}) ExpectPage(AskPage(first), first, value_size);
    Put(NumberedKey(2500), "later");
  }
};

TEST_F(PagedListTest, LaterPagesAreReadyWhenTheyAreAskedFor) {
  BeginList(100);
  for (const int first : {2000, 3000}) {
    Settle();
    const uint64_t id = AskPage(first);
    EXPECT_TRUE(answers[id].done);
    ExpectPage(id, first, 100);
  }
}

TEST_F(PagedListTest, AClientMayOutrunTheReadingAhead) {
  BeginList(100);
  for (const int first : {2000, 3000}) ExpectPage(AskPage(first), first, 100);
}

TEST_F(PagedListTest, APageTooLargeToHoldIsCompletedFromTheStore) {
  BeginList(1500);
  for (const int first : {2000, 3000}) {
    Settle();
    ExpectPage(AskPage(first), first, 1500);
  }
}

TEST_F(PagedListTest, APageReadAheadAnswersOnlyTheSameQuestion) {
  BeginList(100);
  Settle();
  ExpectPage(AskPage(2000, "keys_only: true"), 2000, 0);
  Settle();
  ExpectPage(AskPage(3000), 3000, 100);
  Write("compaction { revision: " + std::to_string(kKeys + 2) + " }");
  EXPECT_EQ(Await(AskPage(2000)).status, errors::kCompacted.status());
}

TEST_F(RangeTest, ReadsPastALongRunOfDeletedKeysInTheBackground) {
  Start();
  Put("a", "");
  Fill(6000, 1);
  Put("z", "");
  Write(R"(delete_range { key: "k" range_end: "l" })");
  const std::string ordered = "range { " + kAll + " sort_order: ";
  for (const char* order : {"ASCEND }", "DESCEND }"}) {
    const uint64_t id = Ask(ordered + order);
    Turn();
    EXPECT_FALSE(answers[id].done);
    EXPECT_EQ(Await(id).As<pb::RangeResponse>().kvs_size(), 2);
  }
}

TEST_F(RangeTest, RangeStreamGrowsItsMessagesAndEndsWithTheCount) {
  Start();
  Fill(100, 10);
  Answer answer = Read("range_stream { " + kAll + " limit: 75 }");
  answer.messages.push_back(answer.bytes);
  Texts shapes;
  for (const std::string& bytes : answer.messages) {
    pb::RangeStreamResponse message;
    ASSERT_TRUE(message.ParseFromString(bytes));
    pb::RangeResponse& response = *message.mutable_range_response();
    shapes.push_back(response.kvs(0).key() + "+" + std::to_string(response.kvs_size()));
    response.clear_kvs();
    shapes.back() += OneLine(response);
  }
  EXPECT_EQ(shapes, (Texts{"k100000+10", "k100010+20", "k100030+40",
                           "k100070+5header { cluster_id: 11 member_id: 22 revision: 101 "
                           "raft_term: 1 } more: true count: 100"}));
  EXPECT_TRUE(Read("range_stream { " + kAll + " limit: 10 }").messages.empty());
  EXPECT_TRUE(Read("range_stream { " + kAll + " limit: -1 }").messages.empty());
  EXPECT_EQ(Read("range_stream { " + kAll + " revision: 999 }").status,
            errors::kFutureRevision.status());
}

TEST_F(RangeTest, SortIsBoundedUnlessItHasALimitOrIsByKey) {
  options.sort_bytes_max = 10'000;
  Start();
  Fill(1000, 100);
  const std::string sorted = "range { " + kAll + " sort_order: DESCEND ";
  const absl::Status refusal = Read(sorted + "sort_target: MOD }").status;
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_NE(refusal.message().find("set a limit"), std::string::npos);
  EXPECT_EQ(Read(sorted + "sort_target: MOD limit: 3 }").As<pb::RangeResponse>().kvs(0).key(),
            NumberedKey(999));
  EXPECT_EQ(Read(sorted + "}").As<pb::RangeResponse>().kvs(999).key(), NumberedKey(0));
}

TEST_F(RangeTest, LargeValuesCostNothingUnlessTheyAreAskedFor) {
  Start();
  Put("other", "v");
  Fill(40, 100'000);
  Turn();
  const auto count_at = [&](int64_t revision) {
    return ReadAtOnce(R"(range { key: "k" range_end: "l" revision: )" + std::to_string(revision) +
                      " }")
        .As<pb::RangeResponse>()
        .count();
  };
  EXPECT_EQ(count_at(2), 0);
  for (const std::string only : {"keys_only", "count_only"}) {
    const Answer answer = ReadAtOnce(R"(range { key: "k" range_end: "l" )" + only + ": true }");
    EXPECT_EQ(answer.As<pb::RangeResponse>().count(), 40);
  }
  Write(R"(delete_range { key: "k" range_end: "l" })");
  Put("other", "v");
  Turn();
  EXPECT_EQ(count_at(43), 0);
}

}  // namespace
}  // namespace bulkhead::applier
