#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <set>

#include "tests/e2e/harness/faulty_cluster.h"

namespace bulkhead::e2e {
namespace {

// Each run outlasts the two seconds after which a kill from outside is forgiven.
TEST(HangLoopTest, ADaemonThatHangsOnEveryRunTakesTheMemberDown) {
  Cluster cluster(1, {"--daemon-hang-timeout=2200ms"});
  Member& member = cluster[0];
  std::set<std::string> stopped;
  while (member.Running()) {
    ASSERT_LE(stopped.size(), 12) << "the member has not given up";
    WaitFor("the next run", [&] {
      const auto daemons = member.Logged("started a daemon", "daemon");
      const auto pids = member.Logged("started a daemon", "pid");
      for (size_t i = 0; i < daemons.size(); ++i) {
        if (daemons[i] != "wal" || !stopped.insert(pids[i]).second) continue;
        return kill(std::stoi(pids[i]), SIGSTOP) == 0;
      }
      return !member.Running();
    });
  }
  EXPECT_EQ(member.process().Wait(), "signal " + std::to_string(SIGABRT));
  EXPECT_THAT(member.Logged("a daemon keeps crashing", "reason"),
              testing::ElementsAre(testing::HasSubstr("hung")));
}

}  // namespace
}  // namespace bulkhead::e2e
