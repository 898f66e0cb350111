#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

// Long enough that only a real failure, not a busy machine, changes the leader.
Words Unhurried() { return {"--election-timeout=3000", "--disk-stall-timeout=30s"}; }

// Expects one event for each revision from 2 to `last`.
void ExpectEveryRevision(WatchStream& stream, int64_t last) {
  int64_t next = 2;
  for (const mvccpb::Event& event : ReadEvents(stream, last - 1)) {
    ASSERT_EQ(event.kv().mod_revision(), next++);
  }
}

enum class Victim { kLeader, kFollower, kOnlyMember };

std::ostream& operator<<(std::ostream& out, Victim victim) {
  constexpr std::array kNames = {"Leader", "Follower", "OnlyMember"};
  return out << kNames.at(static_cast<int>(victim));
}

class DaemonKillTest : public testing::TestWithParam<std::tuple<std::string, Victim>> {};

TEST_P(DaemonKillTest, LosesNothingAndDisturbsNothingElse) {
  const std::string daemon = std::get<0>(GetParam());
  const Victim victim = std::get<1>(GetParam());
  Cluster cluster(victim == Victim::kOnlyMember ? 1 : 3, Unhurried());
  Member& member = victim == Victim::kFollower ? cluster.Follower() : cluster.Leader();
  const uint64_t term = cluster.Term();
  // A watch lives in a front end, so it outlasts the death of anything else.
  const auto stream = member.client().Watch();
  CreateWatcher(*stream, WriteLoad::kKeys);

  WriteLoad load(cluster);
  for (int i = 0; i < 2; ++i) {
    load.WaitForProgress();
    member.KillDaemon("bulkhead-" + daemon);
  }
  load.WaitForProgress();
  load.StopAndVerify();

  EXPECT_THAT(member.Logged("a daemon died", "daemon"), testing::ElementsAre(daemon, daemon));
  if (daemon != "api") ExpectEveryRevision(*stream, member.client().Revision());
  if (daemon != "raft" || victim == Victim::kFollower) {
    EXPECT_EQ(cluster.Term(), term) << "there was an election";
  }
}

std::string NameOf(const testing::TestParamInfo<DaemonKillTest::ParamType>& info) {
  return std::get<0>(info.param) + "Of" + testing::PrintToString(std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(Each, DaemonKillTest,
                         testing::Combine(testing::Values("raft", "wal", "apply", "api"),
                                          testing::Values(Victim::kLeader, Victim::kFollower,
                                                          Victim::kOnlyMember)),
                         NameOf);

TEST(CrashTest, NoReadGoesBackInTimeWhenTheApplierDies) {
  Cluster cluster(1);
  Client& client = cluster[0].client();
  for (int round = 0; round < 3; ++round) {
    int64_t revision = 0;
    for (int i = 0; i < 200; ++i) revision = client.Set("k", "v").value();
    cluster[0].KillDaemon("bulkhead-apply");
    EXPECT_EQ(client.Range("key: 'k' serializable: true").value().kvs(0).mod_revision(), revision);
  }
}

TEST(CrashTest, ThePortStaysOpenWhileNoFrontEndRuns) {
  Cluster cluster(1);
  Member& member = cluster[0];
  member.process().Signal(SIGSTOP);  // So that it cannot restart them yet.
  for (const pid_t pid : member.DaemonPids("bulkhead-api")) kill(pid, SIGKILL);
  WaitFor("the front ends to die", [&] { return member.DaemonPids("bulkhead-api").empty(); });
  EXPECT_FALSE(Listen(member.client_port()).valid());
  member.process().Signal(SIGCONT);
  EXPECT_THAT(HttpGet(member.client_port(), "/health"), testing::StartsWith("HTTP/1.1 200"));
}

TEST(CrashTest, TheDaemonsDieWithTheSupervisorAndFreeThePorts) {
  Cluster cluster(3);
  WriteLoad load(cluster);
  load.WaitForProgress();
  Member& member = cluster.Leader();
  const auto daemons = member.process().Children();
  ASSERT_GE(daemons.size(), 4);
  member.process().Signal(SIGKILL);
  member.process().Wait();
  for (const auto& [name, pid] : daemons) ReapOrphan(pid);
  EXPECT_TRUE(Listen(member.client_port()).valid());
  EXPECT_TRUE(Listen(member.peer_port()).valid());

  load.WaitForProgress();
  cluster.Start();
  load.WaitForProgress();
  load.StopAndVerify();
}

class TotalCrashTest : public testing::TestWithParam<size_t> {};

TEST_P(TotalCrashTest, LosesNoAcknowledgedWriteAndRepeatsNone) {
  // So that crashes also fall among flushes of the store and cuts of the log.
  Cluster cluster(GetParam(), {"--snapshot-count=50", "--snapshot-catchup-entries=10"});
  WriteLoad load(cluster);
  for (int round = 0; round < 4; ++round) {
    load.WaitForProgress();
    for (Member& member : cluster.members()) member.process().KillAll();
    cluster.Start();
  }
  load.WaitForProgress();
  load.StopAndVerify();
}

INSTANTIATE_TEST_SUITE_P(Sizes, TotalCrashTest, testing::Values(1, 3));

TEST(CrashTest, RestartsBackOff) {
  Cluster cluster(1);
  ASSERT_OK(cluster[0].client().Set("k", "v"));
  // Not a fixed number of kills, because a run that happens to last resets the pause.
  std::vector<int> pauses;
  WaitFor("the pause to grow four times in a row", [&] {
    const auto killed_at = std::chrono::steady_clock::now();
    cluster[0].KillDaemon("bulkhead-wal");
    const auto absent_for = std::chrono::steady_clock::now() - killed_at;
    std::vector<std::string> logged;
    WaitFor("the restart to be logged", [&] {
      logged = cluster[0].Logged("restarting a daemon", "pause-ms");
      return logged.size() > pauses.size();
    });
    pauses.push_back(std::stoi(logged.back()));
    EXPECT_GE(absent_for, std::chrono::milliseconds(pauses.back()));
    return pauses.size() >= 5 &&
           std::adjacent_find(pauses.end() - 5, pauses.end(), std::greater_equal()) == pauses.end();
  });
  EXPECT_EQ(cluster[0].client().Set("k", "v").value(), 3);
}

}  // namespace
}  // namespace bulkhead::e2e
