#include <gmock/gmock.h>

#include <random>

#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/watch.pb.h"
#include "tests/support/support.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Random = std::mt19937_64;

std::string RandomKey(Random& random) {
  std::string key(1 + random() % 2, '\0');
  for (char& c : key) c = "\0ab\xff"[random() % 4];
  return key;
}

// Empty, "\0", or above `key`.
std::string RandomEnd(Random& random, const std::string& key) {
  const std::string end = RandomKey(random);
  return end > key ? end : std::string(random() % 2, '\0');
}

bool Covers(const std::string& begin, const std::string& end, const std::string& key) {
  return end.empty() ? key == begin : key >= begin && (end == std::string(1, '\0') || key < end);
}

TEST(WatchIndex, FindsWhatAScanFinds) {
  struct Entry {
    Watcher watcher;
    std::string key;
    std::string end;
  };
  for (const uint64_t seed : test::Seeds(20)) {
    Random random(seed);
    std::vector<Entry> entries(100);
    WatchIndex index;
    for (int step = 0; step < 1000; ++step) {
      Entry& entry = entries[random() % entries.size()];
      if (entry.watcher.group != nullptr) {
        index.Remove(entry.watcher);
      } else {
        entry.key = RandomKey(random);
        entry.end = RandomEnd(random, entry.key);
        if (random() % 3 == 0) ++(entry.end = entry.key).back();  // A prefix, unless that wraps.
        index.Add(entry.watcher, entry.key, entry.end);
      }
      const std::string key = RandomKey(random);
      std::multiset<const Watcher*> expected;
      for (const Entry& each : entries) {
        if (each.watcher.group != nullptr && Covers(each.key, each.end, key))
          expected.insert(&each.watcher);
      }
      std::vector<WatchGroup*> groups;
      index.Find(key, groups);
      std::multiset<const Watcher*> found;
      for (const WatchGroup* group : groups) {
        for (const Watcher& watcher : group->watchers) found.insert(&watcher);
      }
      ASSERT_EQ(found, expected) << "seed " << seed;
    }
  }
}

class FakeCall : public net::Call {
 public:
  std::optional<std::string_view> Metadata(std::string_view /*key*/) const override { return {}; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> parts) override {
    std::string bytes;
    for (const std::string_view part : parts) bytes.append(part);
    ASSERT_TRUE(responses.emplace_back().ParseFromString(bytes));
  }
  void BeginMessage(size_t /*size*/) override { FAIL(); }
  void WritePart(std::string_view /*bytes*/) override { FAIL(); }
  bool HasRoom() override { return responses.size() < 3; }
  void Finish(const absl::Status& status) override { FAIL() << status; }
  void PauseReading(bool /*paused*/) override {}

  std::deque<pb::WatchResponse> responses;
};

class DeafCall : public FakeCall {
 public:
  void Write(std::initializer_list<std::string_view> /*parts*/) override {}
};

class CallThatRequiresALeader : public FakeCall {
 public:
  std::optional<std::string_view> Metadata(std::string_view /*key*/) const override {
    return "true";
  }
  void Finish(const absl::Status& status) override { ending = std::string(status.message()); }
  void PauseReading(bool now_paused) override { paused = now_paused; }

  std::string ending;
  bool paused = false;
};

TEST(Watch, AStreamThatRequiresALeaderWaitsOutAnElectionButNoLonger) {
  for (const uint64_t elected : {3, 0}) {
    Rig rig;
    rig.config.election_timeout = std::chrono::milliseconds(50);
    AddWatchService(rig.methods, rig.hub);
    rig.Lead(2, 0);
    CallThatRequiresALeader call;
    const auto handler = rig.methods.table().at("/etcdserverpb.Watch/Watch").start(call);
    EXPECT_TRUE(call.paused);
    rig.Lead(2, elected);
    while (call.paused && call.ending.empty()) rig.Turn();
    EXPECT_EQ(call.ending, elected != 0 ? "" : "etcdserver: no leader");
  }
}

class CrowdTest : public testing::Test, protected Rig {
 protected:
  struct Client {
    Client(const CallContext& context, WatchHub& hub) : stream(context, hub, call) {}

    FakeCall call;
    WatchStream stream;
  };

  void Send(Client& client, const pb::WatchRequest& request) {
    client.stream.OnMessage(request.SerializeAsString());
    Turn();
    ASSERT_EQ(applier.sent.back().type, ipc::Type::kWatchSync);
  }

  void Mark() {
    Receive(kApplier,
            ipc::WatchMark{applier.sent.back().View().As<ipc::WatchSync>().token, revision_, -1});
  }

  void Watch(size_t count, int64_t start_revision = 0) {
    pb::WatchRequest request;
    request.mutable_create_request()->set_key("k");
    request.mutable_create_request()->set_start_revision(start_revision);
    for (size_t i = 0; i < count; ++i) {
      Send(clients_.emplace_back(context, hub), request);
      Mark();
      clients_.back().call.responses.clear();
    }
  }

  void Put(size_t value_size = 0) {
    mvccpb::KeyValue kv;
    kv.set_mod_revision(++revision_);
    kv.set_value(std::string(value_size, 'v'));
    std::string events;
    ipc::AppendEvent(events, revision_, false, "k", kv.SerializeAsString(), {});
    Receive(kApplier, ipc::Events{revision_, revision_}, events);
  }

  // Each response, as its events' revisions and then its header's.
  static std::string Read(Client& client) {
    std::string text;
    for (const pb::WatchResponse& response : std::exchange(client.call.responses, {})) {
      for (const mvccpb::Event& event : response.events())
        text += std::to_string(event.kv().mod_revision()) + " ";
      text += "@" + std::to_string(response.header().revision()) + ";";
    }
    return text;
  }

  int64_t revision_ = 1;
  std::deque<Client> clients_;
};

TEST_F(CrowdTest, FewerWatchersGetEachRevisionAtOnce) {
  Watch(WatchHub::kCrowdMin - 1);
  for (int i = 0; i < 3; ++i) Put();
  EXPECT_EQ(Read(clients_[0]), "2 @2;3 @3;4 @4;");
}

TEST_F(CrowdTest, NothingIsHeldWithBatchingOff) {
  config.batch_delay_max = {};
  Watch(WatchHub::kCrowdMin);
  for (int i = 0; i < 3; ++i) Put();
  EXPECT_EQ(Read(clients_[0]), "2 @2;3 @3;4 @4;");
}

TEST_F(CrowdTest, GetsTheFirstRevisionAtOnceAndThoseJustAfterItTogether) {
  Watch(WatchHub::kCrowdMin);
  Watch(1, /*start_revision=*/4);
  for (int i = 0; i < 4; ++i) Put();
  EXPECT_EQ(Read(clients_[0]), "2 @2;");
  while (clients_[0].call.responses.empty()) Turn();
  EXPECT_EQ(Read(clients_[0]), "3 4 5 @5;");
  EXPECT_EQ(Read(clients_.back()), "4 5 @5;");
}

TEST_F(CrowdTest, HoldsOnlySoMuch) {
  Watch(WatchHub::kCrowdMin);
  Put();
  Put();
  Put(WatchHub::kHeldBytesMax);
  EXPECT_EQ(Read(clients_[0]), "2 @2;3 @3;4 @4;");
  for (int64_t i = 0; i <= WatchHub::kHeldRevisionsMax; ++i) Put();
  ASSERT_EQ(clients_[0].call.responses.size(), 1);
  EXPECT_EQ(clients_[0].call.responses[0].events_size(), WatchHub::kHeldRevisionsMax);
}

TEST_F(CrowdTest, ProgressDoesNotOvertakeHeldEvents) {
  Watch(WatchHub::kCrowdMin);
  pb::WatchRequest request;
  request.mutable_progress_request();
  Send(clients_[0], request);
  for (int i = 0; i < 3; ++i) Put();
  Mark();
  EXPECT_EQ(Read(clients_[0]), "2 @2;3 4 @4;@4;");
}

// A client that reads when it likes, against an applier that skips events, answers late, compacts
// and dies. Each watcher must get exactly its events, or be cancelled for a true reason.
class WatchWorld : private Rig {
 public:
  // A crowd of other watchers makes the hub hold events back.
  WatchWorld(uint64_t seed, bool crowded) : random_(seed) {
    pb::WatchRequest request;
    request.mutable_create_request()->set_range_end(std::string(1, '\0'));
    for (size_t i = 0; crowded && i < WatchHub::kCrowdMin; ++i)
      crowd_.OnMessage(request.SerializeAsString());
  }

  void Step() {
    const uint64_t choice = random_() % 100;
    if (choice < 30) return Write();
    if (choice < 34) return Create();
    if (choice < 40)
      return Send([](pb::WatchRequest& request) { request.mutable_progress_request(); });
    if (choice < 41)
      compacted_ = std::max<int64_t>(compacted_, revision() - static_cast<int64_t>(random_() % 50));
    if (choice == 41) RestartApplier();
    if (choice < 65) return Answer();
    if (choice < 85) return Read();
    Turn();
  }

  void SettleAndCheck() {
    settling_ = true;
    for (int quiet = 0; quiet < 10; ++quiet) {
      if (!applier.sent.empty() || !call_.responses.empty()) quiet = 0;
      hub.ReleaseHeld();
      Answer();
      Read();
      Turn();
    }
    for (auto& [id, watch] : watches_) {
      if (!watch.cancelled) ExpectNothingMissedBelow(watch, revision() + 1);
    }
  }

  int events_seen = 0;
  int progress_seen = 0;

 private:
  struct Watch {
    std::string key;
    std::string end;
    int64_t next = 0;
    bool created = false;
    bool cancelled = false;
  };

  int64_t revision() const { return static_cast<int64_t>(keys_.size()) - 1; }

  void Send(const std::function<void(pb::WatchRequest&)>& fill) {
    pb::WatchRequest request;
    fill(request);
    stream_.OnMessage(request.SerializeAsString());
  }

  void Create() {
    const int64_t id = static_cast<int64_t>(watches_.size()) + 1;
    Watch& watch = watches_[id];
    watch.key = RandomKey(random_);
    watch.end = RandomEnd(random_, watch.key);
    watch.next = random_() % 2 == 0
                     ? 0
                     : std::max<int64_t>(2, revision() + 5 - static_cast<int64_t>(random_() % 30));
    Send([&](pb::WatchRequest& request) {
      pb::WatchCreateRequest& create = *request.mutable_create_request();
      create.set_watch_id(id);
      create.set_key(watch.key);
      create.set_range_end(watch.end);
      create.set_start_revision(watch.next);
    });
  }

  void AppendEvent(std::string& out, int64_t at) const {
    mvccpb::KeyValue kv;
    kv.set_key(keys_[at]);
    kv.set_mod_revision(at);
    ipc::AppendEvent(out, at, false, keys_[at], kv.SerializeAsString(), {});
  }

  void Write() {
    keys_.push_back(RandomKey(random_));
    if (!subscribed_) return;
    std::string events;
    AppendEvent(events, revision());
    if (random_() % 20 != 0) return Receive(kApplier, ipc::Events{revision(), revision()}, events);
    Receive(kApplier, ipc::WatchMark{0, revision(), compacted_});
  }

  void RestartApplier() {
    OnDetach(kApplier);
    subscribed_ = false;
    StartApplier();
  }

  void Answer() {
    if (applier.sent.empty()) return;
    const test::FakePort::Sent sent = applier.sent.front();
    applier.sent.pop_front();
    if (sent.type == ipc::Type::kWatchSync) {
      subscribed_ = sent.View().As<ipc::WatchSync>().wants_events != 0;
      Receive(kApplier,
              ipc::WatchMark{sent.View().As<ipc::WatchSync>().token, revision(), compacted_});
    }
    if (sent.type != ipc::Type::kLocalQuery) return;
    ipcpb::Query query;
    ASSERT_TRUE(query.ParseFromString(sent.payload));
    const ipcpb::History& history = query.history();
    const ipc::HistoryPage page{std::min(revision() + 1, history.first_revision() + 8), revision(),
                                compacted_};
    std::string bytes(reinterpret_cast<const char*>(&page), sizeof page);
    for (int64_t at = history.first_revision(); at < page.next_revision; ++at) {
      if (history.first_revision() >= compacted_ &&
          Covers(history.key(), history.range_end(), keys_[at]))
        AppendEvent(bytes, at);
    }
    if (!settling_ && random_() % 2 == 0) Write();  // It overtakes the page.
    Receive(kApplier, ipc::Result{sent.View().As<ipc::LocalQuery>().request}, bytes);
  }

  void ExpectNothingMissedBelow(Watch& watch, int64_t limit) {
    for (; watch.next < limit; ++watch.next)
      EXPECT_FALSE(Covers(watch.key, watch.end, keys_[watch.next])) << watch.next;
  }

  void Read() {
    for (const pb::WatchResponse& response : std::exchange(call_.responses, {})) {
      if (response.watch_id() == -1) {
        CheckProgress(response.header().revision());
      } else {
        Check(watches_.at(response.watch_id()), response);
      }
    }
    stream_.OnRoom();
  }

  void CheckProgress(int64_t at) {
    ++progress_seen;
    for (auto& [id, watch] : watches_) {
      if (!watch.created) continue;
      EXPECT_LE(watch.next, at + 1);
      ExpectNothingMissedBelow(watch, at + 1);
    }
  }

  void Check(Watch& watch, const pb::WatchResponse& response) {
    EXPECT_EQ(response.created(), !std::exchange(watch.created, true));
    EXPECT_FALSE(std::exchange(watch.cancelled, response.canceled()));
    if (watch.next == 0) watch.next = response.header().revision() + 1;
    if (response.canceled()) {
      EXPECT_LT(watch.next, response.compact_revision());
    }
    for (const mvccpb::Event& event : response.events()) {
      ++events_seen;
      EXPECT_TRUE(Covers(watch.key, watch.end, event.kv().key()));
      ExpectNothingMissedBelow(watch, event.kv().mod_revision());
      EXPECT_EQ(watch.next++, event.kv().mod_revision());
    }
  }

  Random random_;
  std::vector<std::string> keys_{"", ""};  // By revision.
  int64_t compacted_ = -1;
  bool subscribed_ = false;
  bool settling_ = false;
  std::map<int64_t, Watch> watches_;
  FakeCall call_;
  WatchStream stream_{context, hub, call_};
  DeafCall crowd_call_;
  WatchStream crowd_{context, hub, crowd_call_};
};

TEST(Watch, DeliversEveryEventOnceAndOnlyHonestProgress) {
  int events = 0;
  int progress = 0;
  for (const uint64_t seed : test::Seeds(200)) {
    WatchWorld world(seed, /*crowded=*/seed % 4 == 0);
    for (int step = 0; step < 500; ++step) world.Step();
    world.SettleAndCheck();
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
    events += world.events_seen;
    progress += world.progress_seen;
  }
  EXPECT_GT(events, 0);
  EXPECT_GT(progress, 0);
}

}  // namespace
}  // namespace bulkhead::frontend
