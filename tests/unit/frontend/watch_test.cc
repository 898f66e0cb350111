#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <random>

#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/watch/watch_hub.h"
#include "daemons/frontend/watch/watch_stream.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/base/key_range.h"
#include "tests/support/support.h"
#include "tests/unit/frontend/random_keys.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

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
  bool HasRoom() override { return responses.size() < room; }
  void Finish(const absl::Status& status) override { FAIL() << status; }
  void PauseReading(bool /*paused*/) override {}

  std::deque<pb::WatchResponse> responses;
  size_t room = 3;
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

TEST_F(CrowdTest, GetsTheRevisionsOfOneTurnTogetherAtItsEnd) {
  Watch(WatchHub::kCrowdMin);
  Watch(1, /*start_revision=*/4);
  for (int i = 0; i < 4; ++i) Put();
  EXPECT_EQ(Read(clients_[0]), "2 @2;");
  Turn();
  EXPECT_EQ(Read(clients_[0]), "3 4 5 @5;");
  EXPECT_EQ(Read(clients_.back()), "4 5 @5;");
  Put();
  Turn();
  EXPECT_EQ(Read(clients_[0]), "6 @6;");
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

// A front end whose applier is played from a list of the keys that each revision changed.
class HistoryRig : protected Rig {
 protected:
  int64_t revision() const { return std::ssize(keys_) - 1; }

  void Write(std::vector<std::string> keys) {
    keys_.push_back(std::move(keys));
    if (!subscribed_) return;
    std::string events;
    for (const std::string& key : keys_.back()) AppendEvent(events, revision(), key, true);
    Receive(kApplier, ipc::Events{revision(), revision()}, events);
  }

  void WriteSkipped(std::vector<std::string> keys) {
    keys_.push_back(std::move(keys));
    if (subscribed_) Receive(kApplier, ipc::WatchMark{0, revision(), compacted_});
  }

  void RestartApplier() {
    OnDetach(kApplier);
    subscribed_ = false;
    kept_from_ = compacted_;
    StartApplier();
  }

  // Answers the oldest message. `meanwhile` runs between reading a page and its arrival.
  void Answer(const std::function<void()>& meanwhile = [] {}) {
    if (applier.sent.empty()) return;
    const test::FakePort::Sent sent = applier.sent.front();
    applier.sent.pop_front();
    if (sent.type == ipc::Type::kWatchSync) {
      const auto sync = sent.View().As<ipc::WatchSync>();
      subscribed_ = sync.wants_events != 0;
      caught_up_to_ = sync.caught_up_to;
      Receive(kApplier, ipc::WatchMark{sync.token, revision(), compacted_});
    }
    if (sent.type != ipc::Type::kLocalQuery) return;
    ipcpb::Query query;
    ASSERT_TRUE(query.ParseFromString(sent.payload));
    const std::string page = ReadPage(query.history());
    meanwhile();
    Receive(kApplier, ipc::Result{sent.View().As<ipc::LocalQuery>().request}, page);
  }

  std::vector<std::vector<std::string>> keys_{{}, {}};  // By revision.
  int64_t compacted_ = -1;
  int64_t kept_from_ = -1;  // What a gap is read as having been compacted to.
  int64_t caught_up_to_ = 0;
  size_t page_changes_ = 8;
  size_t value_bytes_ = 0;
  size_t changes_read_ = 0;
  size_t events_read_ = 0;

 private:
  void AppendEvent(std::string& out, int64_t at, const std::string& key, bool prev_kv) const {
    mvccpb::KeyValue kv;
    kv.set_key(key);
    kv.set_mod_revision(at);
    kv.set_value(std::string(value_bytes_, 'v'));
    const std::string bytes = kv.SerializeAsString();
    ipc::AppendEvent(out, at, false, key, bytes, prev_kv ? bytes : "");
  }

  static bool Contains(const google::protobuf::RepeatedPtrField<ipcpb::History::Range>& ranges,
                       const std::string& key) {
    return std::ranges::any_of(ranges, [&](const ipcpb::History::Range& range) {
      return key >= range.begin() && (range.end().empty() || key < range.end());
    });
  }

  std::string ReadPage(const ipcpb::History& query) {
    ipc::HistoryPage page{query.first_revision(), query.first_change(), revision(),
                          query.is_gap() ? kept_from_ : compacted_};
    const int64_t last = query.last_revision() == 0 ? revision() : query.last_revision();
    const bool is_compacted = query.first_revision() < page.compact_revision;
    std::string events;
    for (size_t changes = 0; !is_compacted && page.next_revision <= std::min(last, revision());
         ++changes) {
      const bool may_end = page.next_change == 0 || page.next_revision == query.first_revision();
      if (changes >= page_changes_ && may_end) break;
      const std::vector<std::string>& keys = keys_[page.next_revision];
      const std::string& key = keys.at(page.next_change);
      ++changes_read_;
      if (Contains(query.ranges(), key)) {
        AppendEvent(events, page.next_revision, key, Contains(query.prev_kv_ranges(), key));
        ++events_read_;
      }
      if (++page.next_change < keys.size()) continue;
      page.next_change = 0;
      ++page.next_revision;
    }
    return std::string(reinterpret_cast<const char*>(&page), sizeof page) + events;
  }

  bool subscribed_ = false;
};

class SharedReading : public testing::Test, protected HistoryRig {
 protected:
  struct Client {
    Client(const CallContext& context, WatchHub& hub) : stream(context, hub, call) {
      call.room = SIZE_MAX;
    }

    FakeCall call;
    WatchStream stream;
  };

  Client& Watch(const std::string& key, const std::string& end = "", int64_t start_revision = 0) {
    pb::WatchRequest request;
    request.mutable_create_request()->set_key(key);
    request.mutable_create_request()->set_range_end(end);
    request.mutable_create_request()->set_start_revision(start_revision);
    clients_.emplace_back(context, hub).stream.OnMessage(request.SerializeAsString());
    return clients_.back();
  }

  void Step() {
    Turn();
    Answer();
  }

  void Settle() {
    for (int quiet = 0; quiet < 5; ++quiet) {
      if (!applier.sent.empty()) quiet = 0;
      hub.ReleaseHeld();
      Step();
    }
  }

  // Each response after the first, as its number of events and its header's revision.
  static std::string Describe(const Client& client) {
    std::string text;
    for (const pb::WatchResponse& response : client.call.responses) {
      if (response.canceled()) text += "cancelled;";
      if (response.created() || response.canceled()) continue;
      text += absl::StrCat(response.events_size(), "@", response.header().revision(), ";");
    }
    return text;
  }

  std::deque<Client> clients_;
};

TEST_F(SharedReading, AGapIsReadOnceAndOnlyForWatchedKeys) {
  for (int i = 0; i < 100; ++i) Watch(absl::StrCat("watched/", i));
  Settle();
  std::vector<std::string> keys(100, "other");
  keys.front() = keys.back() = "watched/7";
  WriteSkipped(keys);
  Write({"watched/7"});
  compacted_ = revision();
  pb::WatchRequest request;
  request.mutable_progress_request();
  clients_[7].stream.OnMessage(request.SerializeAsString());
  Settle();
  EXPECT_EQ(changes_read_, 101);
  EXPECT_EQ(events_read_, 3);
  EXPECT_EQ(Describe(clients_[7]), "2@2;1@3;0@3;");
  EXPECT_EQ(Describe(clients_[8]), "");
  EXPECT_EQ(caught_up_to_, 3);
}

TEST_F(SharedReading, AGapThatIsLostCancelsItsWatchers) {
  Watch("a");
  Settle();
  OnDetach(kApplier);
  keys_.resize(10, {"b"});
  kept_from_ = compacted_ = 5;
  StartApplier();
  Settle();
  EXPECT_EQ(Describe(clients_[0]), "cancelled;");
  EXPECT_EQ(hub.revision(), 9);
}

TEST_F(SharedReading, AHugeRevisionDelaysOnlyItsOwnWatchersAndStaysWhole) {
  const Client& heavy = Watch("h", "i");
  const Client& light = Watch("light");
  Settle();
  value_bytes_ = GapReader::kRevisionBytesMax / 16;
  WriteSkipped(std::vector<std::string>(64, "huge"));
  WriteSkipped({"light"});
  while (Describe(light).empty()) Step();
  EXPECT_EQ(Describe(light), "1@3;");
  EXPECT_EQ(Describe(heavy), "");
  Settle();
  EXPECT_EQ(Describe(heavy), "64@3;");
  EXPECT_LT(events_read_, 64 + 32);
}

TEST_F(SharedReading, WatchersThatResumeTogetherOrApartShareTheReading) {
  constexpr size_t kChanges = 50'000;
  constexpr int kWatchers = 50;
  page_changes_ = 4000;
  for (size_t i = 0; i < kChanges; ++i) Write({absl::StrCat(i % 1000)});
  for (int i = 0; i < kWatchers; ++i) Watch(absl::StrCat(i), "", i % 2 == 0 ? 2 : 2 + i * 1000);
  Settle();
  EXPECT_LT(changes_read_, 3 * kChanges);
  for (int i = 0; i < kWatchers; ++i) {
    int events = 0;
    for (const pb::WatchResponse& response : clients_[i].call.responses)
      events += response.events_size();
    EXPECT_EQ(events, i % 2 == 0 ? 50 : 50 - i) << i;
  }
}

TEST_F(SharedReading, AWatcherCatchesUpWhileOthersKeepArrivingBehindIt) {
  page_changes_ = 2000;
  for (int i = 0; i < 100'000; ++i) Write({"other"});
  Write({"k"});
  const Client& nearly_there = Watch("k", "", revision() - 10'000);
  for (int i = 0; i < 200 && Describe(nearly_there).empty(); ++i) {
    Watch("new", "", 2);
    Turn();
    for (size_t left = applier.sent.size(); left > 0; --left) Answer();
  }
  EXPECT_EQ(Describe(nearly_there), "1@100002;");
}

// A client that reads when it likes, against an applier that skips events, answers late, compacts
// and dies. Each watcher must get exactly its events, or be cancelled for a true reason.
class WatchWorld : private HistoryRig {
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
    if (choice < 25) return WriteAny();
    if (choice < 26) return Cancel();
    if (choice < 30) return Create();
    if (choice < 36)
      return Send([](pb::WatchRequest& request) { request.mutable_progress_request(); });
    if (choice == 40)
      compacted_ = std::max<int64_t>(compacted_, revision() - static_cast<int64_t>(random_() % 50));
    if (choice == 41) RestartApplier();
    if (choice < 70) {
      return Answer([this] {
        if (random_() % 2 == 0) WriteAny();  // It overtakes the page.
      });
    }
    if (choice < 85) return Read();
    Turn();
  }

  void SettleAndCheck() {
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
    bool prev_kv = false;
    bool created = false;
    bool cancelled = false;
    bool closed = false;  // The client has asked to cancel it.
    bool gone = false;    // And has had the answer.
  };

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
    watch.prev_kv = random_() % 2 == 0;
    watch.next = random_() % 2 == 0
                     ? 0
                     : std::max<int64_t>(2, revision() + 5 - static_cast<int64_t>(random_() % 30));
    Send([&](pb::WatchRequest& request) {
      pb::WatchCreateRequest& create = *request.mutable_create_request();
      create.set_watch_id(id);
      create.set_key(watch.key);
      create.set_range_end(watch.end);
      create.set_start_revision(watch.next);
      create.set_prev_kv(watch.prev_kv);
    });
  }

  void Cancel() {
    if (watches_.empty()) return;
    const auto id = static_cast<int64_t>(1 + random_() % watches_.size());
    if (std::exchange(watches_.at(id).closed, true)) return;
    Send([&](pb::WatchRequest& request) { request.mutable_cancel_request()->set_watch_id(id); });
  }

  void WriteAny() {
    std::vector<std::string> keys(random_() % 10 == 0 ? 1 + random_() % 30 : 1);
    for (std::string& key : keys) key = RandomKey(random_);
    if (random_() % 20 == 0) return WriteSkipped(keys);
    Write(keys);
  }

  std::vector<std::string> KeysFor(const Watch& watch, int64_t at) const {
    std::vector<std::string> keys = keys_.at(at);
    std::erase_if(keys, [&](const std::string& key) { return !Covers(watch.key, watch.end, key); });
    return keys;
  }

  void ExpectNothingMissedBelow(Watch& watch, int64_t limit) {
    for (; watch.next < limit; ++watch.next)
      EXPECT_THAT(KeysFor(watch, watch.next), testing::IsEmpty()) << watch.next;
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
      if (!watch.created || watch.gone) continue;
      EXPECT_LE(watch.next, at + 1);
      ExpectNothingMissedBelow(watch, at + 1);
    }
  }

  void Check(Watch& watch, const pb::WatchResponse& response) {
    EXPECT_EQ(response.created(), !std::exchange(watch.created, true));
    EXPECT_FALSE(watch.gone);
    if (response.canceled() && response.compact_revision() == 0) {
      EXPECT_TRUE(watch.closed);
      watch.cancelled = watch.gone = true;
      return;
    }
    EXPECT_FALSE(std::exchange(watch.cancelled, response.canceled()));
    if (watch.next == 0) watch.next = response.header().revision() + 1;
    if (response.canceled()) {
      EXPECT_LT(watch.next, response.compact_revision());
    }
    std::map<int64_t, std::vector<std::string>> keys_by_revision;
    for (const mvccpb::Event& event : response.events()) {
      ++events_seen;
      EXPECT_EQ(event.has_prev_kv(), watch.prev_kv);
      keys_by_revision[event.kv().mod_revision()].push_back(event.kv().key());
      EXPECT_EQ(keys_by_revision.rbegin()->first, event.kv().mod_revision());
    }
    for (const auto& [at, keys] : keys_by_revision) {
      ExpectNothingMissedBelow(watch, at);
      EXPECT_EQ(watch.next++, at);
      EXPECT_EQ(keys, KeysFor(watch, at));
    }
  }

  Random random_;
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
