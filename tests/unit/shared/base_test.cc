#include <gmock/gmock.h>

#include <thread>

#include "shared/api/ids.h"
#include "shared/base/url.h"
#include "shared/base/utf8.h"
#include "shared/base/wire.h"
#include "shared/control/load_detector.h"
#include "shared/control/protocol.h"
#include "shared/ipc/events.h"
#include "shared/loop/event_loop.h"
#include "tests/support/support.h"

namespace bulkhead {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::chrono_literals;
using namespace std::string_literals;

TEST(Url, ParsesEachForm) {
  const auto target = [](const char* text) { return Url::Parse(text).value().GrpcTarget(); };
  EXPECT_EQ(target(" HTTP://node-1:2380 "), "dns:///node-1:2380");
  EXPECT_EQ(Url::Parse(" HTTP://node-1:2380 ")->text, "http://node-1:2380");
  EXPECT_EQ(target("http://[::1]:2380"), "ipv6:[::1]:2380");
  EXPECT_EQ(target("unix://localhost:2380"), "unix:localhost:2380");
  EXPECT_EQ(target("unix:///run/peer.sock"), "unix:/run/peer.sock");
  EXPECT_TRUE(Url::Parse("unixs:peer.sock")->is_secure());
}

TEST(Url, SaysWhatIsWrong) {
  const auto problem = [](const char* text) {
    return std::string(Url::Parse(text).status().message());
  };
  EXPECT_THAT(problem("localhost:2379"), HasSubstr("scheme"));
  EXPECT_THAT(problem("http://localhost"), HasSubstr("no port"));
  EXPECT_THAT(problem("http://[::1]"), HasSubstr("no port"));
  EXPECT_THAT(problem("http://a:65536"), HasSubstr("65535"));
  EXPECT_THAT(problem("http://a:1/path"), HasSubstr("path"));
  EXPECT_THAT(problem("http://::1:80"), HasSubstr("brackets"));
  EXPECT_THAT(problem("http://a\nb:80"), HasSubstr("a\\nb"));
  EXPECT_THAT(problem("http://caf\xe9:80"), HasSubstr("UTF-8"));
  EXPECT_THAT(problem("unix://"), HasSubstr("no socket"));
}

TEST(Ids, AreThoseOfEtcdStartedWithoutFlags) {
  const uint64_t member = MemberId({"http://localhost:2380"}, "etcd-cluster");
  EXPECT_EQ(member, 0x8e9e05c52164694dU);
  EXPECT_EQ(ClusterId({member}), 0xcdf818194e3a8c32U);
}

TEST(Ids, DoNotDependOnOrder) {
  EXPECT_EQ(MemberId({"a", "b"}, "t"), MemberId({"b", "a"}, "t"));
  EXPECT_EQ(ClusterId({1, 2}), ClusterId({2, 1}));
}

TEST(Utf8, FindsABadByteAnywhereAmongAscii) {
  for (size_t at = 0; at < 27; ++at) {
    EXPECT_TRUE(IsUtf8(std::string(26, 'a').insert(at, "\xc3\xbc"))) << at;
    EXPECT_FALSE(IsUtf8(std::string(26, 'a').insert(at, "\xc3"))) << at;
  }
}

TEST(Utf8, RefusesTruncatedOverlongAndSurrogateForms) {
  EXPECT_TRUE(IsUtf8("gr\xc3\xbc\xc3\x9f"));
  for (const char* bad : {"\xc3", "\xc0\x80", "\xed\xa0\x80", "\xff"}) EXPECT_FALSE(IsUtf8(bad));
}

TEST(Wire, SizesMatchWhatIsAppended) {
  for (int bit = 0; bit < 64; ++bit) {
    for (const uint64_t value : {uint64_t{1} << bit, (uint64_t{1} << bit) - 1}) {
      std::string out;
      wire::AppendVarint(out, value);
      EXPECT_EQ(out.size(), wire::VarintSize(value)) << value;
    }
  }
}

TEST(Events, RoundTripAndStopAtATruncatedOne) {
  std::string bytes;
  ipc::AppendEvent(bytes, 7, true, "k\0"s, "KV", "OLD");
  ipc::AppendEvent(bytes, 8, false, "j", "KV", "");
  bytes.pop_back();
  std::string_view rest = bytes;
  const ipc::Event event = ipc::TakeEvent(rest).value();
  EXPECT_EQ(event.revision, 7);
  EXPECT_EQ(event.key, "k\0"s);
  EXPECT_EQ(event.plain, "\x08\x01\x12\x02KV");
  EXPECT_EQ(event.with_prev_kv, "\x08\x01\x12\x02KV\x1a\x03OLD");
  EXPECT_FALSE(ipc::TakeEvent(rest));
}

TEST(ControlProtocol, CarriesAConfig) {
  Config config;
  config.name = "m\0"s;
  config.initial_cluster = {{"a", {"u", "v"}}};
  config.election_timeout = 1234ms;
  config.quota_backend_bytes = -1;
  const Config copy = control::Decode<Config>(control::Encode(config)).value();
  EXPECT_EQ(copy.name, config.name);
  EXPECT_EQ(copy.initial_cluster, config.initial_cluster);
  EXPECT_EQ(copy.election_timeout, 1234ms);
  EXPECT_EQ(copy.quota_backend_bytes, -1);
}

TEST(ControlProtocol, SkipsUnknownKeysAndKeepsDefaults) {
  const Config config = control::Decode<Config>("\x82\xa3new\x01\xa4name\xa1x").value();
  EXPECT_EQ(config.name, "x");
  EXPECT_EQ(config.max_txn_ops, 128U);
}

TEST(ControlProtocol, RefusesWhatIsNotAMapOfTheRightTypes) {
  for (const char* bad : {"", "\x01", "\x81\xa4name\x01", "\xdf\x7f\xff\xff\xff"})
    EXPECT_FALSE(control::Decode<Config>(bad));
}

TEST(LoadDetector, IgnoresOneQuickClientAndSoonForgetsABurst) {
  control::LoadDetector detector;
  TimePoint now;
  const auto turn = [&](int messages, Duration after) {
    for (int i = 0; i < messages; ++i) detector.OnMessage();
    return detector.OnTurnEnd(now += after);
  };
  for (int i = 0; i < 1000; ++i) ASSERT_FALSE(turn(3, 10us));
  EXPECT_TRUE(turn(50, 10us));
  EXPECT_TRUE(turn(1, 1ms));
  EXPECT_FALSE(turn(1, 100ms));
}

TEST(EventLoop, FiresTimersInOrderExceptCancelledOnes) {
  EventLoop loop;
  std::vector<int> fired;
  Timer cancelled(loop, [&] { fired.push_back(0); });
  Timer last(loop, [&] {
    fired.push_back(2);
    loop.Stop();
  });
  std::unique_ptr<Timer> first = std::make_unique<Timer>(loop, [&] {
    first.reset();
    cancelled.Cancel();
    fired.push_back(1);
  });
  last.StartAfter(3ms);
  cancelled.StartAfter(2ms);
  first->StartAfter(1ms);
  loop.Run();
  EXPECT_THAT(fired, ElementsAre(1, 2));
}

TEST(EventLoop, RunsWhatAnotherThreadPosts) {
  EventLoop loop;
  int count = 0;
  std::thread poster([&] {
    for (int i = 0; i < 1000; ++i) loop.Post([&] { ++count; });
    loop.Post([&] { loop.Stop(); });
  });
  loop.Run();
  poster.join();
  EXPECT_EQ(count, 1000);
}

}  // namespace
}  // namespace bulkhead
