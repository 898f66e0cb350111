#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "shared/api/text.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

// "2:a=1 3:a=2(1) 4:-a": the revision, the change, and any previous value.
std::string Read(WatchStream& stream, size_t count) {
  std::string text;
  for (const mvccpb::Event& event : ReadEvents(stream, count)) {
    const mvccpb::KeyValue& kv = event.kv();
    text += (text.empty() ? "" : " ") + std::to_string(kv.mod_revision()) + ":";
    text += event.type() == mvccpb::Event::PUT ? kv.key() + "=" + kv.value() : "-" + kv.key();
    if (event.has_prev_kv()) text += "(" + event.prev_kv().value() + ")";
  }
  return text;
}

// Expects one event for each revision from `first` to `last`.
void ExpectEveryRevision(WatchStream& stream, int64_t first, int64_t last) {
  for (const mvccpb::Event& event : ReadEvents(stream, last - first + 1)) {
    ASSERT_EQ(event.kv().mod_revision(), first++);
  }
}

class WatchTest : public testing::Test {
 protected:
  std::unique_ptr<WatchStream> Watch(const std::string& request) {
    auto stream = client_.Watch();
    const pb::WatchResponse response = CreateWatcher(*stream, request);
    EXPECT_TRUE(response.created() && !response.canceled()) << OneLine(response);
    return stream;
  }

  Cluster cluster_{1, {"--watch-progress-notify-interval=200ms"}};
  Client& client_ = cluster_[0].client();
};

TEST_F(WatchTest, DeliversHistoryAndLiveEventsWithEachOption) {
  ASSERT_OK(client_.Set("a", "1"));
  ASSERT_OK(client_.Set("b", "2"));
  const auto live = Watch("key: 'a'");
  const auto history = Watch("key: 'a' range_end: 'c' start_revision: 2 prev_kv: true");
  const auto from_key = Watch(R"(key: 'b' range_end: '\0' start_revision: 1)");
  const auto no_puts = Watch("key: 'a' range_end: 'c' filters: NOPUT");
  const auto no_deletes = Watch("key: 'a' filters: NODELETE");
  const auto future = Watch("key: 'a' start_revision: 7");
  ASSERT_OK(client_.Set("a", "3"));
  ASSERT_OK(client_.Set("c", "4"));
  ASSERT_OK(client_.DeleteRange("key: 'a' range_end: 'c'"));
  ASSERT_OK(client_.Set("a", "5"));

  EXPECT_EQ(Read(*live, 3), "4:a=3 6:-a 7:a=5");
  EXPECT_EQ(Read(*history, 6), "2:a=1 3:b=2 4:a=3(1) 6:-a(3) 6:-b(2) 7:a=5");
  EXPECT_EQ(Read(*from_key, 3), "3:b=2 5:c=4 6:-b");
  EXPECT_EQ(Read(*no_puts, 2), "6:-a 6:-b");
  EXPECT_EQ(Read(*no_deletes, 2), "4:a=3 7:a=5");
  EXPECT_EQ(Read(*future, 1), "7:a=5");
}

TEST_F(WatchTest, WatchersShareAStreamAndAreRefusedOrCancelledAlone) {
  const auto stream = client_.Watch();
  EXPECT_EQ(CreateWatcher(*stream, "key: 'a'").watch_id(), 0);
  EXPECT_EQ(CreateWatcher(*stream, "key: 'b' watch_id: 40").watch_id(), 40);
  EXPECT_EQ(CreateWatcher(*stream, "key: 'c' watch_id: 40").cancel_reason(),
            "mvcc: duplicate watch ID provided on the WatchStream");
  EXPECT_EQ(CreateWatcher(*stream, "key: 'b' range_end: 'a'").cancel_reason(),
            "mvcc: watcher range is empty");

  stream->Send("cancel_request { watch_id: 0 }");
  const auto cancelled = stream->Read().value();
  EXPECT_TRUE(cancelled.canceled());
  EXPECT_EQ(cancelled.watch_id(), 0);
  ASSERT_OK(client_.Set("a", "1"));
  ASSERT_OK(client_.Set("b", "2"));
  EXPECT_EQ(Read(*stream, 1), "3:b=2");
}

TEST_F(WatchTest, WatchersCreatedDuringWritesMissNothing) {
  WriteLoad load(cluster_);
  std::vector<std::pair<int64_t, std::unique_ptr<WatchStream>>> watchers;
  for (int i = 0; i < 5; ++i) {
    load.WaitForProgress();
    watchers.emplace_back(2, Watch(std::string(WriteLoad::kKeys) + " start_revision: 2"));
    auto from_now = client_.Watch();
    const int64_t created = CreateWatcher(*from_now, WriteLoad::kKeys).header().revision();
    watchers.emplace_back(created + 1, std::move(from_now));
  }
  load.WaitForProgress();
  load.StopAndVerify();
  const int64_t last = client_.Revision();
  for (const auto& [first, stream] : watchers) ExpectEveryRevision(*stream, first, last);
}

TEST_F(WatchTest, ASlowReaderHoldsUpNobodyAndMissesNothing) {
  Client slow_client(cluster_[0].client_port().Address());
  const auto slow = slow_client.Watch();
  CreateWatcher(*slow, "key: 'k'");
  const auto quick = Watch("key: 'k'");
  for (int64_t revision = 2; revision <= 300; ++revision) {
    ASSERT_OK(client_.Set("k", std::string(100 << 10, 'v')));
    ExpectEveryRevision(*quick, revision, revision);
  }
  ExpectEveryRevision(*slow, 2, 300);
}

TEST_F(WatchTest, ASlowReaderThatCompactionOvertakesSeesNoGap) {
  Client slow_client(cluster_[0].client_port().Address());
  const auto slow = slow_client.Watch();
  CreateWatcher(*slow, "key: 'k'");
  for (int i = 2; i <= 300; ++i) ASSERT_OK(client_.Set("k", std::string(100 << 10, 'v')));
  ASSERT_OK(client_.Compact(299));
  // It may get every event or be cancelled.
  for (int64_t next = 2; next <= 300;) {
    const auto response = slow->Read().value();
    if (response.canceled()) {
      EXPECT_EQ(response.compact_revision(), 299);
      break;
    }
    for (const auto& event : response.events()) ASSERT_EQ(event.kv().mod_revision(), next++);
  }
}

TEST_F(WatchTest, AWatcherBelowTheCompactionIsCancelled) {
  ASSERT_OK(client_.Set("k", "1"));
  ASSERT_OK(client_.DeleteRange("key: 'k'"));
  ASSERT_OK(client_.Set("k", "2"));
  ASSERT_OK(client_.Compact(3));
  const auto response = Watch("key: 'k' start_revision: 2")->Read().value();
  EXPECT_TRUE(response.canceled());
  EXPECT_EQ(response.compact_revision(), 3);
  EXPECT_EQ(Read(*Watch("key: 'k' start_revision: 3"), 2), "3:-k 4:k=2");
}

TEST_F(WatchTest, ALargeRevisionComesInFragmentsOnlyIfAsked) {
  for (const char* key : {"a", "b", "c", "d", "e"}) {
    ASSERT_OK(client_.Set(key, std::string(900 << 10, 'v')));
  }
  const auto whole = Watch("key: 'a' range_end: 'z' prev_kv: true");
  const auto split = Watch("key: 'a' range_end: 'z' prev_kv: true fragment: true");
  ASSERT_OK(client_.DeleteRange("key: 'a' range_end: 'z'"));

  EXPECT_EQ(whole->Read().value().events_size(), 5);
  std::string keys;
  for (bool more = true; more;) {
    const auto response = split->Read().value();
    EXPECT_LT(response.ByteSizeLong(), 2 << 20);
    for (const auto& event : response.events()) keys += event.kv().key();
    more = response.fragment();
  }
  EXPECT_EQ(keys, "abcde");
}

TEST_F(WatchTest, ProgressIsNotifiedWhileOtherKeysChange) {
  const auto stream = Watch("key: 'quiet' progress_notify: true watch_id: 5");
  ASSERT_OK(client_.Set("other", ""));
  WaitFor("progress to revision 2", [&] {
    const auto response = stream->Read().value();
    EXPECT_EQ(response.watch_id(), 5);
    EXPECT_EQ(response.events_size(), 0);
    return response.header().revision() == 2;
  });
}

TEST_F(WatchTest, RequestedProgressNeverOvertakesEvents) {
  const auto stream = Watch(WriteLoad::kKeys);
  const WriteLoad load(cluster_);
  int64_t seen = 1;
  for (int answers = 0; answers < 100;) {
    stream->Send("progress_request {}");
    const auto response = stream->Read().value();
    for (const auto& event : response.events()) ASSERT_EQ(event.kv().mod_revision(), ++seen);
    if (response.watch_id() != -1) continue;
    ASSERT_EQ(response.header().revision(), seen);
    if (seen > 1) ++answers;
  }
}

TEST(WatchLeaderTest, OnlyCallsThatRequireALeaderEndWithoutOne) {
  const absl::Status no_leader = absl::UnavailableError("etcdserver: no leader");
  Cluster cluster(3, {"--heartbeat-interval=50", "--election-timeout=500"});
  Client strict(cluster[0].client_port().Address(), {.require_leader = true});
  const auto demanding = strict.Watch();
  ASSERT_TRUE(CreateWatcher(*demanding, "key: 'k'").created());
  const auto patient = cluster[0].client().Watch();
  ASSERT_TRUE(CreateWatcher(*patient, "key: 'k'").created());

  cluster[1].process().KillAll();
  cluster[2].process().KillAll();
  EXPECT_EQ(demanding->Read().status(), no_leader);
  EXPECT_EQ(strict.Set("k", "refused").status(), no_leader);

  cluster.Start();
  ASSERT_OK(cluster[1].client().Set("k", "v"));
  EXPECT_EQ(Read(*patient, 1), "2:k=v");
}

}  // namespace
}  // namespace bulkhead::e2e
