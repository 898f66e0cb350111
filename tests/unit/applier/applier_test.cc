// Results, events, long reads, alarms, members and compaction, as the other daemons see them.

#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <random>
#include <thread>

#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/ipc/events.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using std::chrono::minutes;
using Texts = std::vector<std::string>;

const std::string kAll = R"(key: "\0" range_end: "\0")";

std::string NumberedKey(int number) { return "k" + std::to_string(100'000 + number); }

class ApplierTest : public testing::Test, protected Member {
 protected:
  void Fill(int keys, size_t value_size) {
    for (int i = 0; i < keys; ++i) Put(NumberedKey(i), std::string(value_size, 'v'));
    Settle();
  }

  int64_t CompactRevision() { return HashKv().compact_revision(); }

  uintmax_t BytesOnDisk() const {
    uintmax_t bytes = 0;
    for (const auto& file : std::filesystem::recursive_directory_iterator(directory.path())) {
      std::error_code gone;
      const uintmax_t size = file.path().extension() == ".sst" || file.path().extension() == ".blob"
                                 ? file.file_size(gone)
                                 : 0;
      if (!gone) bytes += size;
    }
    return bytes;
  }
};

TEST_F(ApplierTest, AnswersOnlyItsOwnMembersEntries) {
  Start();
  Put("theirs", "1");
  EXPECT_EQ(Write(R"(put { key: "ours" })").As<pb::PutResponse>().ShortDebugString(),
            "header { cluster_id: 11 member_id: 22 revision: 3 raft_term: 1 }");
  EXPECT_TRUE(answers.empty());
  EXPECT_TRUE(Take<ipc::Events>(api).empty());
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

// The numbers are etcd 3.7.4's, for the same requests.
TEST_F(ApplierTest, HashKvEqualsEtcds) {
  Start();
  EXPECT_EQ(HashKv().hash(), 1084519789);
  Write("lease_grant { ID: 7 TTL: 600 }");
  Put("a", "1");
  Put("b", "", 7);
  Put("a", "2");
  Put("c", "3");
  Write(R"(delete_range { key: "c" })");
  EXPECT_EQ(HashKv().hash(), 2097342553);
  EXPECT_EQ(HashKv(3).hash(), 3774698131);
  Write("compaction { revision: 6 }");
  EXPECT_EQ(HashKv().hash(), 588259379);
  EXPECT_EQ(HashKv(6).hash(), 2097342553);
  Put("a", "4");
  EXPECT_EQ(HashKv().hash(), 141989221);
  Write(R"(delete_range { key: "a" range_end: "z" })");
  EXPECT_EQ(HashKv().hash(), 3601651593);
  Write("compaction { revision: 8 }");
  EXPECT_EQ(HashKv().hash(), 1084519789);
  EXPECT_EQ(HashKv(8).hash(), 1268976296);
  EXPECT_EQ(HashKv(8).compact_revision(), 6);
  EXPECT_EQ(HashKv(6).compact_revision(), -1);
  EXPECT_EQ(HashKv(-1).hash_revision(), -1);
}

TEST_F(ApplierTest, HashCoversLeasesButNotPurging) {
  Start();
  const auto hash = [&] { return Read("hash {}").As<pb::HashResponse>().hash(); };
  Put("a", "1");
  Put("a", "2");
  Write("compaction { revision: 3 }");
  const uint32_t before_purge = hash();
  Settle();
  EXPECT_EQ(hash(), before_purge);
  Write("lease_grant { ID: 1 TTL: 5 }");
  EXPECT_NE(hash(), before_purge);
}

TEST_F(ApplierTest, LargeRangeComesInPartsUnderCreditFromOneState) {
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

TEST_F(ApplierTest, CancelEndsAReadWhetherWaitingOrRunning) {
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

TEST_F(ApplierTest, LargeTxnResultFollowsWordThatItWasApplied) {
  Start();
  Fill(300, 10'000);
  const Answer answer = Write("txn { success { request_txn { success { request_delete_range { " +
                              kAll + R"( prev_kv: true } } } }
      success { request_put { key: "new" } } success { request_range { )" +
                              kAll + " } } }");
  EXPECT_TRUE(answer.applied);
  EXPECT_EQ(answer.parts, 3);
  const auto response = answer.As<pb::TxnResponse>();
  EXPECT_EQ(
      response.responses(0).response_txn().responses(0).response_delete_range().prev_kvs_size(),
      300);
  EXPECT_EQ(response.responses(2).response_range().kvs(0).key(), "new");
}

TEST_F(ApplierTest, AppliesTheDeepestTxnThatAFrontEndAccepts) {
  Start();
  pb::InternalRaftRequest request;
  pb::TxnRequest* txn = request.mutable_txn();
  for (int depth = 2; depth < kRequestDepthMax; depth += 2) {
    txn = txn->add_success()->mutable_request_txn();
  }
  txn->add_success()->mutable_request_put()->set_key("deep");
  pb::TxnResponse response;
  ASSERT_TRUE(ParseMessage(Await(Submit(request)).bytes, response));
  EXPECT_EQ(response.header().revision(), 2);
  EXPECT_EQ(Count(), 1);
}

TEST_F(ApplierTest, TxnOfVeryManyRangeDeletesFindsItsOwnPuts) {
  constexpr int kKeys = 40'000;
  Start();
  pb::InternalRaftRequest request;
  pb::TxnRequest& txn = *request.mutable_txn();
  for (int i = 0; i < kKeys; ++i) {
    txn.add_success()->mutable_request_put()->set_key(std::to_string(kKeys + i));
  }
  for (int i = 0; i < kKeys; i += 2) {
    pb::DeleteRangeRequest& range = *txn.add_success()->mutable_request_delete_range();
    range.set_key(std::to_string(kKeys + i));
    range.set_range_end(std::to_string(kKeys + i + 1));
  }
  Submit(request, kOtherId);
  EXPECT_EQ(Count(), kKeys / 2);
}

TEST_F(ApplierTest, PagingCountsOnlyOnce) {
  Start();
  Fill(5000, 10);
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

TEST_F(ApplierTest, ReadsPastALongRunOfDeletedKeysInTheBackground) {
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

TEST_F(ApplierTest, RangeStreamGrowsItsMessagesAndEndsWithTheCount) {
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
    shapes.back() += response.ShortDebugString();
  }
  EXPECT_EQ(shapes, (Texts{"k100000+10", "k100010+20", "k100030+40",
                           "k100070+5header { cluster_id: 11 member_id: 22 revision: 101 "
                           "raft_term: 1 } more: true count: 100"}));
  EXPECT_TRUE(Read("range_stream { " + kAll + " limit: 10 }").messages.empty());
  EXPECT_TRUE(Read("range_stream { " + kAll + " limit: -1 }").messages.empty());
  EXPECT_EQ(Read("range_stream { " + kAll + " revision: 999 }").status,
            errors::kFutureRevision.status());
}

TEST_F(ApplierTest, SortIsBoundedUnlessItHasALimitOrIsByKey) {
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

TEST_F(ApplierTest, HistoryPagesAreBoundedAndKeepRevisionsWhole) {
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

TEST_F(ApplierTest, MarkFollowsEarlierEventsAndEventsStopWhenUnwanted) {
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

TEST_F(ApplierTest, SlowFrontEndLosesEventsAndThenResultsButIsTold) {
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

TEST_F(ApplierTest, FrontEndIsWokenWhenSpaceIsFreedButNotWhenItIsUsed) {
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

TEST_F(ApplierTest, SlowFrontEndStillGetsTheAnswersThatItWaitsForWithoutLimit) {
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

TEST_F(ApplierTest, StatusOfANewTermFollowsTheResultsOfTheOld) {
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

TEST_F(ApplierTest, AlarmsRefuseWritesAndSurviveARestart) {
  Start();
  Put("a", "1");
  Write("alarm { action: ACTIVATE memberID: 5 alarm: NOSPACE }");
  EXPECT_TRUE(Take<ipc::StoreStatus>(api).back().header.no_space_alarm);
  Stop();
  Start();
  EXPECT_TRUE(Take<ipc::StoreStatus>(api).front().header.no_space_alarm);
  EXPECT_EQ(Status().errors(0), "memberID:5 alarm:NOSPACE");
  for (const char* text :
       {R"(put { key: "a" })", "lease_grant { ID: 1 TTL: 5 }",
        R"(txn { failure { request_txn { success { request_put { key: "a" } } } } })"}) {
    EXPECT_EQ(Write(text).status, errors::kNoSpace.status()) << text;
  }
  EXPECT_OK(Write(R"(txn { success { request_delete_range { key: "a" } } })").status);
  EXPECT_OK(Write("compaction { revision: 2 }").status);

  Write("alarm { action: ACTIVATE memberID: 6 alarm: CORRUPT }");
  for (const char* text :
       {R"(put { key: "a" })", R"(delete_range { key: "a" })", "txn {}",
        "compaction { revision: 3 }", "lease_grant { ID: 1 TTL: 5 }", "lease_revoke { ID: 1 }"}) {
    EXPECT_EQ(Write(text).status, errors::kCorrupt.status()) << text;
  }
  const auto affected = [&](const std::string& fields) {
    return Write("alarm { " + fields + " }").As<pb::AlarmResponse>().alarms_size();
  };
  EXPECT_EQ(affected(""), 2);
  EXPECT_EQ(affected("alarm: CORRUPT"), 1);
  EXPECT_EQ(affected("action: ACTIVATE memberID: 6"), 0);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 6 alarm: NOSPACE"), 0);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 6 alarm: CORRUPT"), 1);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 5 alarm: NOSPACE"), 1);
  EXPECT_OK(Write(R"(put { key: "a" })").status);
}

TEST_F(ApplierTest, KeepsMembersAndWhatTheyPublish) {
  Start();
  const auto change = [&](const std::string& text) {
    return Await(Submit(FromText<logpb::MembershipChange>(text)));
  };
  const std::string first = R"(members { id: 1 peer_urls: "p1" initial_name: "one" })";
  change("result { " + first + " }");
  const auto added = change("kind: ADD member_id: 2 result { " + first +
                            R"(members { id: 2 peer_urls: "p2" is_learner: true } })")
                         .As<pb::MemberAddResponse>();
  EXPECT_EQ(added.header().revision(), 0);
  EXPECT_EQ(added.member().ShortDebugString(), R"(ID: 2 peerURLs: "p2" isLearner: true)");
  EXPECT_EQ(added.members(0).name(), "one");
  EXPECT_EQ(Write(R"(cluster_member_attr_set {
      member_ID: 2 member_attributes { name: "two" client_urls: "c2" } })")
                .bytes,
            "");
  change("kind: PROMOTE member_id: 2 result { " + first + R"(members { id: 2 peer_urls: "p2" } })");
  Stop();
  Start();
  EXPECT_EQ(Read("member_list {}").As<pb::MemberListResponse>().members(1).ShortDebugString(),
            R"(ID: 2 name: "two" peerURLs: "p2" clientURLs: "c2")");
  EXPECT_EQ(change("kind: REMOVE member_id: 2 result { " + first + " removed_ids: 2 }")
                .As<pb::MemberRemoveResponse>()
                .members_size(),
            1);
}

TEST_F(ApplierTest, StatusIsComplete) {
  Start();
  Append("");
  SetRole(3, 0);
  EXPECT_EQ(Status().ShortDebugString(),
            "header { cluster_id: 11 member_id: 22 revision: 1 raft_term: 3 } version: \"3.7.4\" "
            "dbSize: 4096 raftIndex: 1 raftTerm: 3 raftAppliedIndex: 1 "
            "errors: \"etcdserver: no leader\" dbSizeInUse: 4096 storageVersion: \"3.7.0\" "
            "dbSizeQuota: 2147483648 downgradeInfo { }");
}

TEST_F(ApplierTest, PhysicalCompactionIsAnsweredOncePurged) {
  Start();
  for (int i = 0; i < 2000; ++i) Put("a", std::string(100, 'v'));
  const int64_t size = Status().dbsize();
  const uint64_t id =
      Submit(FromText<pb::InternalRaftRequest>("compaction { revision: 2001 physical: true }"));
  Turn();
  RunTask();
  EXPECT_TRUE(answers[id].applied);
  EXPECT_FALSE(answers[id].done);
  EXPECT_LT(Status().dbsize(), size);
  EXPECT_EQ(Await(id).As<pb::CompactionResponse>().header().revision(), 2001);
  EXPECT_LT(Take<ipc::StoreStatus>(api).back().header.db_size, 4096 + 200);
}

TEST_F(ApplierTest, DefragmentWaitsForThePurgeAndReturnsTheSpace) {
  Start();
  Fill(400, 10'000);
  Stop();
  Start();
  EXPECT_GT(BytesOnDisk(), 4'000'000);
  Write("delete_range { " + kAll + " }");
  Write("compaction { revision: 402 }");
  const uint64_t id = Ask("defragment {}");
  EXPECT_OK(Write(R"(put { key: "meanwhile" })").status);
  EXPECT_EQ(Await(id).bytes, "");
  Stop();  // RocksDB removes the old files in the background.
  EXPECT_LT(BytesOnDisk(), 100'000);
}

TEST_F(ApplierTest, TheSpaceOfAFewLargeRecordsReturnsByItselfOnAnIdleMember) {
  constexpr int kVersions = 48;
  std::mt19937_64 random(test::Seeds(1).front());
  std::string value(1 << 20, '\0');
  for (char& byte : value) byte = static_cast<char>(random());
  Start();
  for (int i = 0; i < kVersions; ++i) Put("a", value);
  Stop();
  Start();
  EXPECT_GT(BytesOnDisk(), kVersions * value.size());
  Write("compaction { physical: true revision: " + std::to_string(kVersions + 1) + " }");
  Settle();
  const TimePoint deadline = Clock::now() + minutes(1);
  while (BytesOnDisk() > kVersions * value.size() / 4) {
    ASSERT_LT(Clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST_F(ApplierTest, ReadingPastLargeRecordsOfOtherRevisionsLeavesTheAppliersThread) {
  Start();
  Put("other", "v");
  Fill(40, 100'000);
  const auto count_at = [&](int64_t revision) {
    const uint64_t id =
        Ask(R"(range { key: "k" range_end: "l" revision: )" + std::to_string(revision) + " }");
    Turn();
    EXPECT_FALSE(answers[id].done);
    return Await(id).As<pb::RangeResponse>().count();
  };
  EXPECT_EQ(count_at(2), 0);
  Write(R"(delete_range { key: "k" range_end: "l" })");
  Put("other", "v");
  EXPECT_EQ(count_at(43), 0);
}

TEST_F(ApplierTest, LeaderCompactsToARevisionCount) {
  config.auto_compaction_revisions = 10;
  Start();
  Fill(30, 1);
  Advance(minutes(4));
  Lead();
  Advance(minutes(1) - std::chrono::seconds(1));
  EXPECT_EQ(CompactRevision(), -1);
  Advance(std::chrono::seconds(1));
  EXPECT_EQ(CompactRevision(), 21);
  EXPECT_EQ(host.wake_at, TimePoint::max());
  Fill(5, 1);
  SetRole(term + 1, kOtherId);
  Advance(minutes(30));
  EXPECT_EQ(CompactRevision(), 21);
}

TEST_F(ApplierTest, LeaderCompactsPeriodicallyButKeepsTheRetention) {
  config.auto_compaction_period = minutes(10);
  Start();
  Lead();
  std::vector<int64_t> compactions;
  for (int minute = 0; minute < 35; ++minute) {
    Put("a", "");  // Revision minute + 2.
    Advance(minutes(1));
    const int64_t compacted = CompactRevision();
    const int64_t ten_minutes_ago = minute + 1 - 10 + 2;
    ASSERT_LE(compacted, minute < 9 ? -1 : ten_minutes_ago);
    if (compactions.empty() || compactions.back() != compacted) compactions.push_back(compacted);
  }
  EXPECT_EQ(compactions.size(), 4);
  EXPECT_GE(compactions.back(), 20);
  Advance(minutes(30));
  EXPECT_EQ(CompactRevision(), 36);
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

TEST_F(ApplierTest, BadQueryGetsAnErrorAndChangesNothing) {
  Start();
  Deliver(kApi, ipc::LocalQuery{900}, "\x0a\x7f");
  EXPECT_TRUE(absl::IsInternal(Await(900).status));
  EXPECT_TRUE(absl::IsUnimplemented(Read("lease_keep_alive {}").status));
  EXPECT_FALSE(Read(R"(txn { success { request_put { key: "a" } } })").status.ok());
  EXPECT_EQ(Count(), 0);
}

}  // namespace
}  // namespace bulkhead::applier
