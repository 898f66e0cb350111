// Random work and random faults on whole members.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdio>

#include "tests/sim/fault_run.h"
#include "tests/support/support.h"

namespace bulkhead::sim {
namespace {

// What the runs are meant to reach. Without these, passing would prove little.
constexpr std::array kRequired = {"cluster lost power",
                                  "compaction",
                                  "connection reset",
                                  "entry applied in slices",
                                  "connection stalled at a large message",
                                  "crash during a write",
                                  "crash during recovery",
                                  "daemon killed",
                                  "daemon paused",
                                  "daemons killed together",
                                  "digests compared",
                                  "disk error",
                                  "disk hung",
                                  "emptied member refused",
                                  "emptied member stopped",
                                  "entry overwritten",
                                  "event",
                                  "events skipped",
                                  "frames lost in a crash",
                                  "late acknowledgement",
                                  "leader elected",
                                  "leader resigned",
                                  "leadership handed over",
                                  "learner promoted",
                                  "lease expired",
                                  "lease renewed",
                                  "linearizable read",
                                  "log read back",
                                  "log reset",
                                  "member added",
                                  "member emptied",
                                  "member lost power",
                                  "member removed",
                                  "member retired",
                                  "message duplicated",
                                  "message lost to a one-way partition",
                                  "message lost",
                                  "message overtaken",
                                  "partition",
                                  "progress while links passed only small messages",
                                  "proposal sent again",
                                  "request timed out",
                                  "response in parts",
                                  "ring full",
                                  "serializable read",
                                  "snapshot abandoned",
                                  "snapshot in chunks",
                                  "snapshot installed",
                                  "store set aside",
                                  "stalled lane dialled again",
                                  "store flushed unasked",
                                  "store lost batches",
                                  "stranger refused",
                                  "unsynced records lost",
                                  "watch compacted",
                                  "watch progress",
                                  "watcher lost its right",
                                  "write acknowledged"};

TEST(FaultsTest, StaysSafeAndRecovers) {
  Tally tally;
  const std::vector<uint64_t> seeds = test::Seeds(500);
  for (const uint64_t seed : seeds) {
    const RunReport report = RunWithFaults(seed);
    EXPECT_EQ(report.violation, "") << "BULKHEAD_SEED=" << seed;
    for (const auto& [what, count] : report.tally) tally[what] += count;
  }
  if (seeds.size() == 1) return;
  for (const char* what : kRequired) EXPECT_GT(tally[what], 0) << what;
  EXPECT_GT(tally["write acknowledged"], 20 * seeds.size());
  EXPECT_GT(tally["leader elected"], 2 * seeds.size());
}

// Another process has other addresses, and another order in its hash tables.
TEST(FaultsTest, ASeedGivesTheSameRunInAnotherProcess) {
  constexpr uint64_t kLast = 100;
  uint64_t trace = 0;
  for (uint64_t seed = 1; seed <= kLast; ++seed) trace = trace * 31 + RunWithFaults(seed).trace;

  const std::string command = "'" SIMULATE_PROGRAM "' 1 " + std::to_string(kLast);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is our own text.
  FILE* pipe = popen(command.c_str(), "r");
  ASSERT_NE(pipe, nullptr);
  std::string output;
  for (int byte = 0; (byte = fgetc(pipe)) != EOF;) output.push_back(static_cast<char>(byte));
  pclose(pipe);
  EXPECT_THAT(output, testing::EndsWith("trace " + std::to_string(trace) + "\n"));
  EXPECT_NE(RunWithFaults(1).trace, RunWithFaults(2).trace);
}

}  // namespace
}  // namespace bulkhead::sim
