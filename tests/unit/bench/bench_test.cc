#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "shared/base/prefix_end.h"
#include "tests/support/support.h"
#include "tools/bench/checks.h"
#include "tools/bench/data.h"
#include "tools/bench/flags.h"
#include "tools/bench/report.h"
#include "tools/bench/schedule.h"
#include "tools/bench/stats.h"

namespace bulkhead::bench {
namespace {

using namespace std::chrono_literals;
using etcdserverpb::RangeRequest;
using etcdserverpb::RangeResponse;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

template <typename T>
T Proto(const std::string& text) {
  T message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

void ExpectError(const absl::Status& status, const std::string& text) {
  EXPECT_THAT(std::string(status.message()), HasSubstr(text));
}

TEST(BenchHistogram, EmptyAnswersZero) {
  const Histogram histogram;
  EXPECT_EQ(histogram.min(), 0ns);
  EXPECT_EQ(histogram.Mean(), 0ns);
  EXPECT_EQ(histogram.StandardDeviation(), 0ns);
  EXPECT_EQ(histogram.Percentile(99), 0ns);
  EXPECT_TRUE(histogram.Bars().empty());
}

TEST(BenchHistogram, SmallValuesAreExact) {
  Histogram histogram;
  for (int nanos = 1; nanos <= 1000; ++nanos) histogram.Add(Duration(nanos));
  EXPECT_EQ(histogram.Percentile(0), 1ns);
  EXPECT_EQ(histogram.Percentile(50), 500ns);
  EXPECT_EQ(histogram.Percentile(99.9), 999ns);
  EXPECT_EQ(histogram.Percentile(100), 1000ns);
}

TEST(BenchHistogram, MeanAndDeviation) {
  Histogram histogram;
  for (const int millis : {2, 4, 4, 4, 5, 5, 7, 9}) histogram.Add(millis * 1ms);
  EXPECT_EQ(histogram.Mean(), 5ms);
  EXPECT_EQ(histogram.StandardDeviation(), 2ms);
}

TEST(BenchHistogram, MergedPercentilesMatchASortedList) {
  for (const uint64_t seed : test::Seeds(5)) {
    SCOPED_TRACE(testing::Message() << "BULKHEAD_SEED=" << seed);
    std::mt19937_64 random(seed);
    std::vector<int64_t> all(2000);
    Histogram parts[2];
    for (int64_t& nanos : all) {
      nanos = std::llround(std::pow(10, std::uniform_real_distribution<>(0, 12)(random)));
      parts[nanos < 5000 ? 0 : random() % 2].Add(Duration(nanos));
    }
    parts[0].Merge(parts[1]);
    std::sort(all.begin(), all.end());
    EXPECT_EQ(parts[0].min().count(), all.front());
    EXPECT_EQ(parts[0].max().count(), all.back());
    for (int percent = 1; percent <= 100; ++percent) {
      const double exact = all[percent * all.size() / 100 - 1];
      EXPECT_NEAR(parts[0].Percentile(percent).count(), exact, exact / 1000) << percent;
    }
  }
}

TEST(BenchHistogram, BarsCoverEveryValueInRoundSteps) {
  Histogram histogram;
  for (const int micros : {150, 190, 900, 4000}) histogram.Add(micros * 1us);
  std::vector<std::pair<int64_t, uint64_t>> bars;
  for (const Histogram::Bar& bar : histogram.Bars()) bars.emplace_back(bar.up_to / 1us, bar.count);
  EXPECT_THAT(bars,
              ElementsAre(Pair(200, 2), Pair(500, 0), Pair(1000, 1), Pair(2000, 0), Pair(5000, 1)));
}

TEST(BenchStats, FailuresAreCountedByKindAndNotTimed) {
  Stats stats;
  Stats other;
  stats.AddSuccess(100ms, 3ms);
  stats.AddFailures(1s, absl::UnavailableError("no leader"));
  other.AddSuccess(2500ms, 5ms);
  other.AddFailures(4s, absl::UnavailableError("no leader"), 2);
  stats.Merge(other);
  EXPECT_THAT(stats.errors, ElementsAre(Pair("UNAVAILABLE: no leader", 3)));
  EXPECT_EQ(stats.latencies.Mean(), 4ms);
  EXPECT_DOUBLE_EQ(stats.SuccessesPerSecond(), 0.5);
  ASSERT_EQ(stats.samples.size(), 3);
  EXPECT_EQ(stats.samples[1].count, 0);
  EXPECT_EQ(stats.samples[2].max, 5ms);
}

TEST(BenchStats, KindsOfErrorAreBounded) {
  Stats stats;
  for (int i = 0; i < 100; ++i) stats.AddFailures(1s, absl::InternalError(std::to_string(i)));
  EXPECT_EQ(stats.Failures(), 100);
  EXPECT_EQ(stats.errors.size(), Stats::kErrorKindsMax + 1);
  EXPECT_EQ(stats.errors[Stats::kOtherErrors], 100 - Stats::kErrorKindsMax);
}

TEST(BenchSchedule, SpacesTurnsAndAllowsNoBurstAfterAStall) {
  const TimePoint start(1h);
  Schedule schedule(5, 10);
  EXPECT_EQ(schedule.Take(start)->due, start);
  EXPECT_EQ(schedule.Take(start)->due, start + 100ms);
  EXPECT_EQ(schedule.Take(start + 205ms)->due, start + 200ms);
  EXPECT_EQ(schedule.Take(start + 9s)->due, start + 9s - Schedule::kSlack);
  EXPECT_EQ(schedule.Take(start + 9s)->due, start + 9100ms - Schedule::kSlack);
  EXPECT_FALSE(schedule.Take(start + 10s));
}

TEST(BenchSchedule, AnAbandonedOneFinishesWithItsLastTurn) {
  const TimePoint now(1h);
  Schedule schedule(10, 0);
  EXPECT_EQ(schedule.Take(now)->index, 0);
  schedule.Finish(now);
  EXPECT_FALSE(schedule.FinishedAt());
  EXPECT_EQ(schedule.Take(now)->index, 1);
  schedule.Abandon();
  EXPECT_FALSE(schedule.Take(now));
  EXPECT_FALSE(schedule.FinishedAt());
  schedule.Finish(now + 1s);
  EXPECT_EQ(schedule.FinishedAt(), now + 1s);
  EXPECT_EQ(schedule.Untaken(), 8);
}

TEST(BenchReport, ShowsErrorsAsPlainText) {
  Report report{.series = {{.name = "put"}}};
  report.series[0].stats.AddSuccess(2s, 1500us);
  EXPECT_TRUE(report.IsClean());
  report.series[0].stats.AddFailures(2s, absl::InternalError("\x1b[2J\xff"));
  EXPECT_FALSE(report.IsClean());
  const std::string text = FormatText(report, {});
  EXPECT_THAT(text, HasSubstr("put: 1 succeeded and 1 failed in 2.000 s, 0.5 a second"));
  EXPECT_THAT(text, testing::ContainsRegex("p99.9 +1.500 ms"));
  EXPECT_THAT(text, HasSubstr("INTERNAL: \\x1b[2J"));
  EXPECT_THAT(FormatText(report, {.precise = true}), HasSubstr("1.500000 ms"));
  EXPECT_THAT(FormatJson(report, {}), HasSubstr("\"ok\": false"));
  EXPECT_THAT(FormatJson(report, {}), HasSubstr("\"p50\": 1500.0"));
}

TEST(BenchReport, ProgressBar) {
  EXPECT_EQ(FormatProgress("put", 50, 200, 2s), "put [======                  ]  25% 50/200 25/s");
}

TEST(BenchData, KeysFillTheirSpaceAndNoMore) {
  Options options{.key_size = 3, .key_space_size = 17};
  std::set<std::string> keys;
  std::string key;
  for (int i = 0; i < 1000; ++i) {
    ChooseKey(options, 7, i, key);
    keys.insert(key);
  }
  EXPECT_EQ(keys.size(), 17);
  EXPECT_EQ(*keys.rbegin(), "010");
  options.sequential_keys = true;
  ChooseKey(options, 7, 17 + 10, key);
  EXPECT_EQ(key, "00a");
}

TEST(BenchData, AStampVouchesForItsWholeValue) {
  std::string value;
  MakeStampedValue(TimePoint(5s), 21, value);
  EXPECT_EQ(ReadStamp(value, 21), TimePoint(5s));
  EXPECT_FALSE(ReadStamp(value.substr(0, 20), 21));
  value.back() ^= 1;
  EXPECT_FALSE(ReadStamp(value, 21));
}

TEST(BenchData, PrefixEnd) {
  EXPECT_EQ(PrefixEnd("ab"), "ac");
  EXPECT_EQ(PrefixEnd("a\xff\xff"), "b");
  EXPECT_EQ(PrefixEnd(""), std::string(1, '\0'));
}

TEST(BenchChecks, RevisionsMoveForward) {
  const auto at = [](int revision) {
    return Proto<etcdserverpb::ResponseHeader>("revision: " + std::to_string(revision));
  };
  RevisionOrder order;
  EXPECT_OK(order.CheckWrite(at(5)));
  ExpectError(order.CheckWrite(at(5)), "new revision");
  EXPECT_OK(order.CheckRead(at(4), /*serializable=*/true));
  ExpectError(order.CheckRead(at(4), /*serializable=*/false), "back in time");
}

TEST(BenchChecks, WrongRangesAreCaught) {
  const auto request = Proto<RangeRequest>("key: 'b' range_end: 'e' limit: 2");
  const auto good = Proto<RangeResponse>(R"(header { revision: 9 } count: 3 more: true
      kvs { key: 'b' create_revision: 2 mod_revision: 9 value: 'x' }
      kvs { key: 'd' create_revision: 3 mod_revision: 3 })");
  EXPECT_OK(CheckRange(request, good));
  const auto spoiled = [&](void (*spoil)(RangeResponse&)) {
    RangeResponse response = good;
    spoil(response);
    const absl::Status status = CheckRange(request, response);
    return status.ok() ? CheckSameRange(good, response) : status;
  };
  ExpectError(spoiled([](auto& r) { r.set_count(1); }), "their count");
  ExpectError(spoiled([](auto& r) { r.set_more(false); }), "'more'");
  ExpectError(spoiled([](auto& r) { r.mutable_kvs(1)->set_key("e"); }), "outside");
  ExpectError(spoiled([](auto& r) { r.mutable_kvs(1)->set_key("b"); }), "out of order");
  ExpectError(spoiled([](auto& r) { r.mutable_kvs(1)->set_mod_revision(10); }), "impossible");
  ExpectError(spoiled([](auto& r) { r.mutable_kvs(0)->set_value("y"); }), "differ");
}

TEST(BenchChecks, WrongTransactionsAreCaught) {
  const auto check = [](const std::string& response) {
    return CheckTxn(Proto<etcdserverpb::TxnRequest>("success { request_put { key: 'a' } }"),
                    Proto<etcdserverpb::TxnResponse>(response));
  };
  EXPECT_OK(check("succeeded: true responses { response_put {} }"));
  ExpectError(check("responses { response_put {} }"), "failed");
  ExpectError(check("succeeded: true"), "one result");
  ExpectError(check("succeeded: true responses { response_range {} }"), "another kind");
}

TEST(BenchChecks, LostWritesAreCaught) {
  const auto check = [](const std::string& response) {
    return CheckReadBack("v", 5, Proto<RangeResponse>(response));
  };
  EXPECT_OK(check("kvs { mod_revision: 5 value: 'v' }"));
  EXPECT_OK(check("kvs { mod_revision: 6 value: 'newer' }"));
  ExpectError(check("header { revision: 5 }"), "missing");
  ExpectError(check("kvs { mod_revision: 4 value: 'v' }"), "missing");
  ExpectError(check("kvs { mod_revision: 5 value: 'w' }"), "differs");
}

TEST(BenchChecks, GapsAndRepeatsInEventsAreCaught) {
  EventOrder order;
  const auto check = [&](const std::string& event, bool wants_prev_kv = false) {
    return order.Check(Proto<mvccpb::Event>(event), "k", wants_prev_kv);
  };
  EXPECT_OK(check("kv { key: 'k' version: 3 }"));
  ExpectError(check("kv { key: 'k' version: 3 }"), "repeated");
  ExpectError(check("kv { key: 'k' version: 5 }"), "gap");
  ExpectError(check("kv { key: 'j' version: 6 }"), "another key");
  ExpectError(check("kv { key: 'k' version: 6 }", true), "previous value");
  EXPECT_OK(check("kv { key: 'k' version: 7 } prev_kv { version: 6 }", true));
}

TEST(BenchChecks, RepeatsAndStrayKeysUnderAPrefixAreCaught) {
  EventOrder order;
  const auto check = [&](const std::string& event) {
    return order.CheckUnder(Proto<mvccpb::Event>(event), "k", /*wants_prev_kv=*/false);
  };
  EXPECT_OK(check("kv { key: 'k/1' mod_revision: 3 }"));
  ExpectError(check("kv { key: 'k/1' mod_revision: 3 }"), "repeated");
  ExpectError(check("kv { key: 'j/2' mod_revision: 4 }"), "another key");
  EXPECT_OK(check("kv { key: 'k/2' mod_revision: 5 }"));
}

absl::StatusOr<CommandLine> Parse(const std::string& line) {
  return ParseCommandLine(absl::StrSplit(line, ' ', absl::SkipEmpty()));
}

TEST(BenchFlags, GoBeforeOrAfterTheCommand) {
  const auto line = Parse("--endpoints=a:1,b:2 --conns 3 range --endpoints c:3 put z --total=7");
  ASSERT_OK(line);
  EXPECT_EQ(line->options.command, "range");
  EXPECT_THAT(line->options.endpoints, ElementsAre("a:1", "b:2", "c:3"));
  EXPECT_EQ(line->options.conns, 3);
  EXPECT_EQ(line->options.key, "put");
  EXPECT_EQ(line->options.range_end, "z");
  EXPECT_EQ(line->options.total, 7);
}

TEST(BenchFlags, CommandsHaveTheirOwnDefaults) {
  EXPECT_EQ(Parse("put")->options.rate, 0);
  EXPECT_EQ(Parse("watch-latency")->options.rate, 100);
  EXPECT_EQ(Parse("txn-mixed")->options.limit, 1000);
  EXPECT_EQ(Parse("put --compact-interval 1m30s")->options.compact_interval, 90s);
  EXPECT_THAT(Parse("watch --help")->help, HasSubstr("--put-rate"));
}

TEST(BenchFlags, MistakesAreNamed) {
  ExpectError(Parse("").status(), "no command");
  ExpectError(Parse("get").status(), "no command 'get'");
  ExpectError(Parse("put --streams 3").status(), "--streams");
  ExpectError(Parse("put --conns 0").status(), "--conns");
  ExpectError(Parse("put --total=-1").status(), "--total");
  ExpectError(Parse("put --dial-timeout 5").status(), "--dial-timeout");
  ExpectError(Parse("put --key-size 1 --key-space-size 17").status(), "only 16 keys");
  ExpectError(Parse("put --cert c.pem").status(), "--key");
  ExpectError(Parse("range").status(), "first-key");
  ExpectError(Parse("range a --consistency x").status(), "--consistency");
  ExpectError(Parse("txn-put --txn-ops 2").status(), "twice");
  ExpectError(Parse("txn-mixed --rw-ratio nan").status(), "--rw-ratio");
  ExpectError(Parse("watch --val-size 7").status(), "--val-size");
}

}  // namespace
}  // namespace bulkhead::bench
