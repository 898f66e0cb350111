// Members that are started on an empty data directory, or on an older copy of their own.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "tests/e2e/harness/faulty_cluster.h"

namespace bulkhead::e2e {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

void ExpectToStop(Member& member, const std::string& reason) {
  WaitFor(member.name() + " to stop", [&] { return !member.Running(); });
  EXPECT_EQ(member.process().Wait(), "exit 1");
  EXPECT_THAT(member.Log(), HasSubstr(reason));
  EXPECT_THAT(member.Log(), HasSubstr("Remove the member from the cluster, add it again"));
}

// Nobody answers its question, so it starts under its old id.
void StartEmptyAndAlone(Member& member) {
  fs::remove_all(member.DataDir());
  member.Start();
  WaitUntilLogged(member, "started Raft");
}

TEST(LostDataTest, AnEmptiedMemberDoesNotElectOneThatLacksWrites) {
  Cluster cluster(3);
  for (Member& member : cluster.members()) SetUntilAcknowledged(member, "k", "old");
  cluster[2].Stop();
  SetUntilAcknowledged(cluster[0], "k", "new");
  cluster[0].Stop();
  cluster[1].Stop();

  StartEmptyAndAlone(cluster[1]);
  cluster[2].Start();
  ExpectToStop(cluster[1], "has already been bootstrapped with another data directory");
  // It has an identity by now, and is found out again.
  cluster[1].Start();
  ExpectToStop(cluster[1], "has already been bootstrapped with another data directory");
  cluster[0].Start();
  cluster[2].WaitUntilReady();
  EXPECT_EQ(cluster[2].client().Get("k"), "new");
}

TEST(LostDataTest, AnOlderCopyIsFoundOutWithoutTheLeaderThatCountedOnIt) {
  Cluster cluster(3);
  Member& copied = cluster.Follower();
  copied.Stop();
  const std::string copy = copied.home() + "/copy";
  fs::copy(copied.DataDir() + "/member", copy, fs::copy_options::recursive);
  cluster.Start();
  SetUntilAcknowledged(copied, "k", "new");
  // A new connection begins with all that its caller knows.
  Member& witness = cluster[&copied == &cluster[0] ? 1 : 0];
  witness.Stop();
  SetUntilAcknowledged(copied, "k", "newer");
  cluster.Start();
  SetUntilAcknowledged(witness, "k", "newest");
  for (Member& member : cluster.members()) member.Stop();

  fs::remove_all(copied.DataDir() + "/member");
  fs::rename(copy, copied.DataDir() + "/member");
  copied.Start();
  witness.Start();
  ExpectToStop(copied, "replaced by an older copy");
}

// The third member had never heard of the emptied one, so nothing can keep the two from serving.
TEST(LostDataTest, AnEmptiedMemberThatHasFoundAQuorumStopsOnceAMemberThatKnewItReturns) {
  Cluster cluster(3, {}, Cluster::kNotStarted);
  cluster[0].Start();
  cluster[1].Start();
  cluster[0].WaitUntilReady();
  SetUntilAcknowledged(cluster[0], "k", "acknowledged");
  cluster[0].Stop();
  cluster[1].Stop();

  StartEmptyAndAlone(cluster[1]);
  cluster[2].Start();
  cluster[2].WaitUntilReady();
  cluster[0].Start();
  ExpectToStop(cluster[1], "has already been bootstrapped with another data directory");
}

}  // namespace
}  // namespace bulkhead::e2e
