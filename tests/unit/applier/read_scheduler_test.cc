// Readers take turns. These tests count steps and bytes, not time.

#include "daemons/applier/query/read_scheduler.h"

#include <algorithm>
#include <set>

#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

constexpr int kEndless = 1 << 30;

// What all the jobs of a test have done.
struct Totals {
  int inline_steps = 0;
  size_t held_bytes = 0;
  size_t held_bytes_max = 0;
};

// Spends a whole budget in each step, and holds more memory after each background step.
class CostlyJob : public ReadJob {
 public:
  CostlyJob(Totals& totals, int steps, size_t bytes_per_step)
      : totals_(totals), steps_left_(steps), bytes_per_step_(bytes_per_step) {}
  ~CostlyJob() override { totals_.held_bytes -= held_bytes_; }

  std::optional<Output> Step(const View& /*view*/, Budget& budget) override {
    budget.Exhaust();
    if (budget.is_inline()) {
      ++totals_.inline_steps;
      return std::nullopt;
    }
    held_bytes_ += bytes_per_step_;
    totals_.held_bytes += bytes_per_step_;
    totals_.held_bytes_max = std::max(totals_.held_bytes_max, totals_.held_bytes);
    return --steps_left_ == 0 ? std::optional(Output::Response("done")) : std::nullopt;
  }
  size_t HeldBytes() const override { return held_bytes_; }

 private:
  Totals& totals_;
  int steps_left_;
  const size_t bytes_per_step_;
  size_t held_bytes_ = 0;
};

class ReadSchedulerTest : public testing::Test {
 protected:
  static constexpr uint64_t kSession = 1;

  ReadSchedulerTest() {
    store.Load(Database::Open(host, {}, directory.path(), /*create=*/true).value());
    front_ends.Attach(kSession, port);
  }
  ~ReadSchedulerTest() override { host.tasks.clear(); }

  uint64_t Start(int steps, size_t bytes_per_step = 0) {
    reads.StartQuery({kSession, ++last_request},
                     std::make_unique<CostlyJob>(totals, steps, bytes_per_step));
    return last_request;
  }

  // Runs the oldest task, or the oldest in the given lane, and ends the turn.
  void RunTask(std::optional<Lane> lane = std::nullopt) {
    reads.OnTurnEnd();
    const auto found = std::ranges::find_if(
        host.tasks, [&](const FakeHost::Task& task) { return !lane || task.lane == lane; });
    CHECK(found != host.tasks.end());
    const FakeHost::Task task = std::move(*found);
    host.tasks.erase(found);
    task.work();
    task.done();
    for (const auto& result : Take<ipc::Result>(port)) {
      if (result.header.kind == ipc::Result::kResponse) answered.insert(result.header.request);
    }
  }

  // How many steps, of any reader, run until the request is answered. It gives up at `limit`.
  int StepsUntil(uint64_t request, int limit, std::optional<Lane> lane = std::nullopt) {
    int steps = 0;
    for (; !answered.contains(request) && steps < limit; ++steps) RunTask(lane);
    return steps;
  }

  test::TempDir directory;
  FakeHost host;
  Store store{host};
  AuthStore auth{store};
  test::FakePort port;
  FrontEnds front_ends{store, auth, 1, nullptr};
  Totals totals;
  ReadScheduler reads{host, store, front_ends};
  uint64_t last_request = 0;
  std::set<uint64_t> answered;
};

TEST_F(ReadSchedulerTest, ShortReadFinishesWhileTheScanThreadsAreStarved) {
  for (int i = 0; i < 1000; ++i) Start(kEndless);
  for (int i = 0; i < 4000; ++i) RunTask(Lane::kRead);
  EXPECT_EQ(StepsUntil(Start(3), 100, Lane::kRead), 3);
  EXPECT_LE(host.tasks.size(), 2) << "purging would wait behind these";
}

TEST_F(ReadSchedulerTest, ShortReadOvertakesABurstOfScansThatHaveJustBegun) {
  for (int i = 0; i < 1000; ++i) Start(kEndless);
  EXPECT_LE(totals.inline_steps, 8) << "in one turn";
  RunTask();
  EXPECT_LE(StepsUntil(Start(3), 100), 16);
}

TEST_F(ReadSchedulerTest, MiddlingReadOvertakesLongerScans) {
  for (int i = 0; i < 32; ++i) Start(kEndless);
  for (int i = 0; i < 32 * 100; ++i) RunTask();
  EXPECT_LE(StepsUntil(Start(20), 1000), 50);
}

TEST_F(ReadSchedulerTest, LongScanFinishesAmongEndlessNewcomers) {
  const uint64_t scan = Start(200);
  int steps = 0;
  for (; !answered.contains(scan) && steps < 10'000; ++steps) {
    if (last_request - answered.size() < 50) Start(10);
    RunTask();
  }
  EXPECT_LT(steps, 2000);
}

TEST_F(ReadSchedulerTest, MemoryIsBoundedAndLeavesRoomForAShortRead) {
  constexpr size_t kMiB = 1 << 20;
  for (int i = 0; i < 500; ++i) Start(10, kMiB);
  for (int i = 0; i < 300; ++i) RunTask();
  EXPECT_LE(StepsUntil(Start(2, kMiB), 100), 16);
  while (answered.size() < last_request) RunTask();
  EXPECT_LE(totals.held_bytes_max, ReadScheduler::kHeldBytesMax + 48 * kMiB);
}

TEST_F(ReadSchedulerTest, CancelledReadersGiveBackTheirMemory) {
  for (int i = 0; i < 10; ++i) Start(kEndless, 1 << 20);
  for (int i = 0; i < 60; ++i) RunTask();
  reads.CancelSession(kSession);
  while (!host.tasks.empty()) RunTask();
  EXPECT_EQ(totals.held_bytes, 0);
  EXPECT_TRUE(answered.empty());
}

using ReadTurnsTest = ApplierTest;

TEST_F(ReadTurnsTest, PageIsAnsweredBeforeAnyOfManySorts) {
  Start();
  Fill(60'000, 300);
  std::vector<uint64_t> sorts(32);
  for (uint64_t& sort : sorts) {
    sort = Ask("range { " + kAll + " sort_target: MOD sort_order: DESCEND limit: 1 }");
  }
  Turn();
  const uint64_t page = Ask("range { " + kAll + " limit: 500 }");
  Turn();
  for (int steps = 0; steps < 16 && !answers[page].done; ++steps) RunTask();
  ASSERT_TRUE(answers[page].done);
  EXPECT_EQ(answers[page].As<pb::RangeResponse>().kvs_size(), 500);
  for (const uint64_t sort : sorts) {
    EXPECT_EQ(Await(sort).As<pb::RangeResponse>().kvs(0).key(), NumberedKey(59'999));
  }
}

}  // namespace
}  // namespace bulkhead::applier
