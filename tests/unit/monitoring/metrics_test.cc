#include "shared/metrics/metrics.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <string>
#include <vector>

#include "shared/metrics/board.h"
#include "shared/metrics/exposition.h"
#include "shared/metrics/slow.h"
#include "shared/metrics/table.h"

namespace bulkhead::metrics {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Table {
 public:
  explicit Table(size_t bytes = 4096) : words_(bytes / 8), writer_(span()) {}

  std::span<char> span() { return {reinterpret_cast<char*>(words_.data()), words_.size() * 8}; }
  void TakeOver() { writer_ = TableWriter(span()); }
  // Null if it is full.
  Cell* Place(Kind kind, const std::string& name, const LabelValues& values = {},
              const Buckets& bounds = {}) {
    internal::Series series;
    writer_.Place({kind, name, "Help.", LabelValues(values.size(), "label"), bounds}, values,
                  series);
    return series.cells;
  }

 private:
  std::vector<uint64_t> words_;
  TableWriter writer_;
};

Reading Read(const std::vector<std::pair<Table*, bool>>& tables) {
  Reading reading;
  for (const auto& [table, running] : tables) ReadTable(table->span(), running, reading.values);
  return reading;
}

TEST(MetricsTable, MergesByKindAndByWhoIsAlive) {
  Table first;
  Table second;
  for (const auto& [table, value] : {std::pair(&first, 2), std::pair(&second, 5)}) {
    *table->Place(Kind::kCounter, "counter") = value;
    *table->Place(Kind::kSumGauge, "sum") = value;
    *table->Place(Kind::kLastGauge, "state") = value;
  }
  const auto values = [&](bool first_runs, bool second_runs) {
    const Reading reading = Read({{&first, first_runs}, {&second, second_runs}});
    return std::vector{reading.Value("counter"), reading.Value("sum"), reading.Value("state")};
  };
  EXPECT_THAT(values(true, true), ElementsAre(7, 7, 5));
  EXPECT_THAT(values(true, false), ElementsAre(7, 2, 2));
  EXPECT_THAT(values(false, false), ElementsAre(7, 0, 2));
}

TEST(MetricsTable, ASuccessorCountsOnAndForgetsWhatWasHeld) {
  Table table;
  *table.Place(Kind::kCounter, "counter", {"a"}) = 3;
  *table.Place(Kind::kSumGauge, "sum") = 3;
  *table.Place(Kind::kLastGauge, "version", {"old"}) = 1;
  *table.Place(Kind::kHistogram, "reshaped", {}, {1, 2}) = 9;
  table.TakeOver();
  EXPECT_EQ(*table.Place(Kind::kCounter, "counter", {"a"}), 3);
  EXPECT_EQ(*table.Place(Kind::kSumGauge, "sum"), 0);
  *table.Place(Kind::kLastGauge, "version", {"new"}) = 1;
  EXPECT_EQ(*table.Place(Kind::kHistogram, "reshaped", {}, {1, 3}), 0);

  const std::string text = Exposition(Read({{&table, true}}));
  EXPECT_THAT(text, HasSubstr(R"(version{label="new"} 1)"));
  EXPECT_THAT(text, Not(HasSubstr("old")));
  EXPECT_THAT(text, HasSubstr(R"(reshaped_bucket{le="3"} 0)"));
}

TEST(MetricsTable, StaysInBoundsWhenFullOrDamaged) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the run must repeat.
  for (int round = 0; round < 300; ++round) {
    Table table(1024);
    size_t placed = 0;
    while (table.Place(Kind::kHistogram, "name", {std::to_string(placed)}, {1, 2})) ++placed;
    ASSERT_GT(placed, 5);
    ASSERT_EQ(Read({{&table, true}}).values["name"].series.size(), placed);

    for (int i = 0; i < 4; ++i) table.span()[random() % 1024] = static_cast<char>(random());
    for (const auto& [name, family] : Read({{&table, true}}).values) {
      for (const auto& [labels, cells] : family.series) {
        ASSERT_EQ(labels.size(), family.description.labels.size());
        ASSERT_EQ(cells.size(), family.description.cell_count());
      }
    }
    table.TakeOver();
    table.Place(Kind::kCounter, "more");
  }
}

TEST(Metrics, ExposesBucketsAndEscapesLabels) {
  const Histogram histogram("test_seconds", "Help.", Doubling(1, 2));
  for (const double value : {0.5, 1.0, 1.5, 7.0}) histogram.Observe(value);
  const Family<Counter> family("test_text_total", "Help.", {"text"});
  family.With({"a\"\n\\é"}).Add(2);
  family.With({std::string_view("\xff\0b", 3)}).Add();

  const std::string text = Exposition(ReadMember());
  EXPECT_THAT(text, HasSubstr("test_seconds_count 4\ntest_seconds_sum 10\n"
                              "test_seconds_bucket{le=\"1\"} 2\ntest_seconds_bucket{le=\"2\"} 3\n"
                              "test_seconds_bucket{le=\"+Inf\"} 4\n"));
  EXPECT_THAT(text, HasSubstr(R"(test_text_total{text="a\"\n\\é"} 2)"));
  EXPECT_THAT(text, HasSubstr(R"(test_text_total{text="??b"} 1)"));
}

TEST(Metrics, BoundsAFamily) {
  const Family<Counter> family("test_many_total", "Help.", {"id"});
  for (size_t i = 0; i < kSeriesPerFamilyMax + 10; ++i) family.With({std::to_string(i)}).Add();
  const auto series = ReadMember().values["test_many_total"].series;
  EXPECT_EQ(series.size(), kSeriesPerFamilyMax + 1);
  EXPECT_THAT(series.at({"other"}), ElementsAre(10));
}

// Each process dies at another point of joining and counting. Its successor must find a sound
// table.
TEST(MetricsBoard, KeepsCountsAndReusesSeatsAcrossKills) {
  const Fd board = *CreateBoard();
  const auto in_child = [&](auto body) {
    const pid_t pid = fork();
    if (pid == 0) _exit(JoinBoard(board.get(), "api", getpid()).ok() ? body() : 99);
    return pid;
  };
  const auto count = [&] {
    int status = 0;
    waitpid(in_child([] {
              Counter("test_runs_total", "Help.").Add();
              const Reading reading = ReadMember();
              return reading.processes.size() == 1 ? int(reading.Value("test_runs_total")) : 98;
            }),
            &status, 0);
    return WEXITSTATUS(status);
  };
  for (int run = 1; run <= 20; ++run) {
    const pid_t victim = in_child([] {
      const Family<Counter> family("test_churn_total", "Help.", {"id"});
      for (int i = 0; i < 1000; ++i) family.With({std::to_string(i)}).Add();
      return 0;
    });
    usleep(run * 200);
    kill(victim, SIGKILL);
    waitpid(victim, nullptr, 0);
    ASSERT_EQ(count(), run);
  }
}

TEST(Throttle, CountsWhatItHoldsBack) {
  Throttle throttle;
  const TimePoint start = TimePoint() + std::chrono::hours(1);
  for (int i = 0; i < Throttle::kBurst; ++i) EXPECT_EQ(throttle.Admit(start), 0);
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(throttle.Admit(start + Throttle::kPeriod / 2), std::nullopt);
  EXPECT_EQ(throttle.Admit(start + Throttle::kPeriod), 3);
  EXPECT_EQ(throttle.Admit(start + Throttle::kPeriod), 0);
}

}  // namespace
}  // namespace bulkhead::metrics
