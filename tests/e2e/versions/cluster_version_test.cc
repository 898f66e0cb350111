#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "tests/e2e/harness/short_log.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class ClusterVersionTest : public testing::Test {
 protected:
  ClusterVersionTest() {
    const fs::path built = fs::path(ServerProgram()).parent_path();
    for (const char* name : {"bulkhead", "bulkhead-api", "bulkhead-raft", "bulkhead-wal"}) {
      fs::copy_file(built / name, next_.path() + "/" + name);
    }
    fs::copy_file(NEXT_LEVEL_APPLIER, next_.path() + "/bulkhead-apply");
  }

  static Words Flags() {
    Words flags = ShortLog();
    flags.emplace_back("--downgrade-check-time=20ms");
    return flags;
  }

  static std::vector<std::string> Raises(const Member& member) {
    return member.Logged("raised the cluster version", "to");
  }

  static void WaitForVersion(const Member& member, const std::string& version) {
    WaitFor(member.name() + " to reach version " + version,
            [&] { return testing::Value(Raises(member), Contains(version)); });
  }

  static void Restart(Member& member, const std::string& program) {
    member.Stop();
    member.words().front() = program;
    member.Start();
  }

  static void ExpectRefusal(Member& member) {
    EXPECT_EQ(member.process().Wait(), "exit 1");
    EXPECT_THAT(member.Log(), AllOf(HasSubstr("the cluster is at version 2"),
                                    HasSubstr("install the release that the other members run")));
  }

  std::string NextProgram() const { return next_.path() + "/bulkhead"; }

  test::TempDir next_;
  Cluster cluster_{3, Flags()};
};

TEST_F(ClusterVersionTest, RisesWithTheLastMemberAndAllowsARollbackUntilThen) {
  for (Member& member : cluster_.members()) WaitForVersion(member, "1");
  WriteLoad load(cluster_, std::chrono::milliseconds(5));
  const auto install = [&](size_t index, const std::string& program) {
    Restart(cluster_[index], program);
    cluster_[index].WaitUntilReady();
    load.WaitForProgress();
  };

  // Restarts move the leadership until an upgraded member has it, and polls.
  install(0, NextProgram());
  install(1, NextProgram());
  while (&cluster_.Leader() == &cluster_[2]) install(2, ServerProgram());
  load.WaitForProgress();
  for (Member& member : cluster_.members()) EXPECT_THAT(Raises(member), Not(Contains("2")));
  install(1, ServerProgram());
  install(0, ServerProgram());

  for (size_t i = 0; i < 3; ++i) install(i, NextProgram());
  for (Member& member : cluster_.members()) WaitForVersion(member, "2");
  Restart(cluster_[1], ServerProgram());
  ExpectRefusal(cluster_[1]);
  cluster_[1].words().front() = NextProgram();
  cluster_.Start();
  load.WaitForProgress();
  load.StopAndVerify();
  cluster_.ExpectSameData();
}

TEST_F(ClusterVersionTest, AnOldReleaseWithNoStoreRefusesWhatTheLeaderSends) {
  for (Member& member : cluster_.members()) {
    Restart(member, NextProgram());
    member.WaitUntilReady();
  }
  Member& member = cluster_.Follower();
  WaitForVersion(member, "2");
  member.Stop();
  LeaveBehind(cluster_, cluster_.Leader().client(), member);
  fs::remove_all(member.DataDir() + "/member/store");
  member.words().front() = ServerProgram();
  member.Start();
  ExpectRefusal(member);
}

}  // namespace
}  // namespace bulkhead::e2e
