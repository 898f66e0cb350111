// Members that come back with an empty or older log, and those that only look so.

#include "tests/sim/scenario.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::sim {
namespace {

using testing::HasSubstr;

constexpr const char* kEmptied = "has already been bootstrapped with another data directory";

class LostDataTest : public RaftScenarioTest {
 protected:
  void KillAll() {
    cluster().RunFor(20ms);
    for (Machine& machine : cluster().machines()) machine.Kill();
  }

  // Nobody answers its question, so it takes its old id.
  void StartEmptyAndAlone(Machine& machine) {
    machine.Empty();
    machine.Start();
    cluster().RunFor(3s);
    ASSERT_NE(machine.raft(), nullptr);
  }

  // Makes a stopped member's identity what release 0.1.0 would have written.
  static void ForgetInstances(Machine& machine) {
    peerpb::Identity identity = machine.identity();
    identity.clear_instance_id();
    identity.clear_instances();
    identity.clear_started_empty();
    identity.clear_cleared_by_ids();
    const std::string bytes = identity.SerializeAsString();
    wal::ManualBackground background;
    const auto log = wal::Log::Open(*machine.disk.files, background, {}).value();
    CHECK(log->Add({.type = wal::RecordType::kIdentity, .payload = bytes}).ok());
    CHECK(log->Commit().ok());
    machine.disk.unsynced.push_back({.type = ipc::Type::kSaveIdentity, .identity = bytes});
  }

  // `behind` lacks writes that only `emptied` and `keeper` had.
  void ExpectNoLoss(Machine& keeper, Machine& emptied, Machine& behind) {
    const size_t elections = checker().elections();
    StartEmptyAndAlone(emptied);
    behind.Start();
    cluster().RunFor(5s);
    EXPECT_THAT(std::string(emptied.failure.message()), HasSubstr(kEmptied));
    EXPECT_EQ(checker().elections(), elections);
    keeper.Start();
    EXPECT_TRUE(Write(behind, 5s));  // The checker sees that the leader has every entry.
  }
};

TEST_F(LostDataTest, AnEmptiedMemberElectsNobodyAndItsOwnDirectoryStillWorks) {
  Found(3);
  Machine& keeper = leader();
  Machine& emptied = Follower(0);
  Machine& behind = Follower(1);
  behind.Kill();
  WriteMany(3);
  KillAll();
  Disk disk = emptied.disk.Copy();
  ExpectNoLoss(keeper, emptied, behind);

  emptied.disk = std::move(disk);  // Without its store, which is the repair for a damaged one.
  emptied.store = {};
  emptied.Start();
  EXPECT_TRUE(CaughtUp(emptied));
}

TEST_F(LostDataTest, FollowersThatNeverMetKnowEachOtherThroughTheLeader) {
  cluster_.emplace(1, 3, config_);
  Machine& keeper = cluster()[0];
  Machine& emptied = cluster()[1];
  Machine& behind = cluster()[2];
  emptied.cannot_reach.insert(&behind);
  for (Machine& machine : cluster().machines()) machine.Start();
  cluster().RunFor(3s);
  Move(leader(), cluster().IdOf(keeper));
  cluster().RunFor(1s);
  behind.Kill();
  WriteMany(3);
  KillAll();
  emptied.cannot_reach.clear();
  ExpectNoLoss(keeper, emptied, behind);
}

TEST_F(LostDataTest, AMemberThatJoinedBySnapshotKnowsOneThatItNeverMet) {
  Found(2);
  WriteMany(100);
  Machine& keeper = leader();
  Machine& emptied = Follower();
  Machine& joiner = Add(false);
  joiner.cannot_reach.insert(&emptied);
  joiner.Start();
  ASSERT_TRUE(CaughtUp(joiner));
  ASSERT_EQ(joiner.store.snapshots_installed, 1);
  cluster().RunFor(100ms);
  joiner.Kill();
  WriteMany(3);
  KillAll();
  joiner.cannot_reach.clear();
  ExpectNoLoss(keeper, emptied, joiner);
}

TEST_F(LostDataTest, ACandidateThatAcceptedTheEmptiedMemberIsWarnedByItsOtherVoter) {
  cluster_.emplace(1, 5, config_);
  for (size_t i = 0; i < 4; ++i) cluster()[i].Start();
  cluster().RunFor(3s);
  Machine& knowing = Follower(0);
  Machine& emptied = Follower(1);
  Machine& ignorant = cluster()[4];
  KillAll();
  const size_t elections = checker().elections();
  StartEmptyAndAlone(emptied);
  ignorant.Start();
  cluster().RunFor(1s);
  ignorant.cannot_reach.insert(&emptied);  // So that it cannot be told to stop.
  knowing.cannot_reach.insert(&emptied);
  knowing.Start();
  cluster().RunFor(10s);
  ASSERT_NE(emptied.raft(), nullptr);
  EXPECT_EQ(checker().elections(), elections);
  const peerpb::Identity identity = ignorant.identity();
  EXPECT_TRUE(std::any_of(identity.instances().begin(), identity.instances().end(),
                          [](const auto& record) { return record.disputed(); }));
}

TEST_F(LostDataTest, AMemberThatHasNotRunSinceTheUpgradeStillKnowsWhoRan) {
  Found(3);
  Machine& keeper = leader();
  Machine& emptied = Follower(0);
  Machine& behind = Follower(1);
  behind.Kill();
  WriteMany(3);
  KillAll();
  for (Machine& machine : cluster().machines()) ForgetInstances(machine);
  Disk disk = emptied.disk.Copy();
  ExpectNoLoss(keeper, emptied, behind);

  // However often the empty one has called, it has not taken the real one's place.
  for (int run = 0; run < 5; ++run) {
    emptied.Start();
    cluster().RunFor(1s);
  }
  emptied.Empty();
  emptied.disk = std::move(disk);
  emptied.Start();
  EXPECT_TRUE(CaughtUp(emptied));
}

TEST_F(LostDataTest, UpgradedMembersGetInstanceIdsAndAcceptEachOther) {
  Found(3);
  KillAll();
  for (Machine& machine : cluster().machines()) {
    ForgetInstances(machine);
    machine.Start();
  }
  cluster().RunFor(1s);
  for (Machine& machine : cluster().machines()) {
    EXPECT_TRUE(Write(machine));
    EXPECT_NE(machine.identity().instance_id(), 0);
    EXPECT_EQ(machine.identity().instances_size(), 2);
  }
}

TEST_F(LostDataTest, AnOlderCopyIsFoundOutByAMemberThatNeverLed) {
  Found(3);
  Machine& keeper = leader();
  Machine& copied = Follower(0);
  Machine& behind = Follower(1);
  Disk copy = copied.disk.Copy();
  WriteMany(3);
  WriteMany(1);
  behind.Kill();
  WriteMany(3);
  KillAll();
  copied.Empty();
  copied.disk = std::move(copy);
  behind.Start();
  EXPECT_THAT(FailureOf(copied), HasSubstr("replaced by an older copy"));
  EXPECT_EQ(checker().elections(), 1);
  keeper.Start();
  EXPECT_TRUE(Write(behind, 5s));
}

TEST_F(LostDataTest, AFirstStartMayBeCutShortAnywhere) {
  for (Duration life = 0ms; life < 60ms; life += 500us) {
    cluster_.emplace(1, 3, config_);
    for (Machine& machine : cluster().machines()) machine.Start();
    cluster().RunFor(life);
    cluster()[0].LosePower();
    cluster().RunFor(1s);
    cluster()[0].Start();
    ASSERT_TRUE(Write(cluster()[0], 5s)) << cluster()[0].failure;
  }
}

TEST_F(LostDataTest, AForcedClusterForgetsTheOthersAndTakesNewMembers) {
  Found(3);
  Machine& survivor = leader();
  Machine& former = Follower();
  KillAll();
  survivor.config.force_new_cluster = true;
  survivor.Start();
  former.Start();
  EXPECT_TRUE(Await([&] { return former.retired; }));
  Machine& joiner = Add(false);
  joiner.Start();
  EXPECT_TRUE(Write(joiner, 5s));
  EXPECT_EQ(survivor.identity().instances_size(), 1);
}

}  // namespace
}  // namespace bulkhead::sim
