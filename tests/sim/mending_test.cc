// What the cluster puts right by itself: a damaged store, and a learner that has caught up.

#include "tests/sim/scenario.h"

namespace bulkhead::sim {
namespace {

using MendingTest = RaftScenarioTest;

bool HasMended(const Machine& machine) {
  const rocksdb::Env& files = machine.store.env;
  return files.holds_set_aside && files.mend.stage == applier::MendState::Stage::kNone;
}

TEST_F(MendingTest, ALeaderWithADamagedStoreHandsOverAndRebuildsIt) {
  Found(3);
  WriteMany(50);
  Machine& old = leader();
  old.DamageStore();
  ASSERT_TRUE(Await([&] { return HasMended(old); }));
  EXPECT_EQ(old.store.snapshots_installed, 1);
  EXPECT_EQ(AnswerTo(old, old.Propose()), absl::OkStatus());
  EXPECT_EQ(checker().elections(), 2);
}

TEST_F(MendingTest, WithoutAMajorityTheStoreStaysAndTheMemberStillVotes) {
  Found(3);
  WriteMany(50);
  Machine& damaged = Follower(0);
  Machine& down = Follower(1);
  down.Kill();
  damaged.DamageStore();
  cluster().RunFor(120s);
  EXPECT_FALSE(damaged.store.env.holds_set_aside);
  EXPECT_TRUE(Write(leader()));
  EXPECT_NE(AnswerTo(damaged, damaged.Read(/*linearizable=*/false)), absl::OkStatus());
  down.Start();
  ASSERT_TRUE(Await([&] { return HasMended(damaged); }));
  EXPECT_TRUE(CaughtUp(damaged));
}

TEST_F(MendingTest, OnlyAMinorityMayRebuildAtOnce) {
  for (const size_t members : {3, 5}) {
    Found(members);
    WriteMany(50);
    Machine& first = Follower(0);
    Machine& second = Follower(1);
    first.DamageStore();
    second.DamageStore();
    cluster().RunFor(30s);
    EXPECT_EQ(first.store.env.holds_set_aside, members == 5);
    EXPECT_EQ(HasMended(second), members == 5);
  }
}

TEST_F(MendingTest, OnlyALearnerThatAskedForItIsPromotedAndOnlyOnceItHasCaughtUp) {
  config_.max_learners = 2;
  Found(3);
  WriteMany(50);
  Machine& plain = Add(/*is_learner=*/true);
  plain.Start();
  Machine& eager = cluster().AddMachine();
  ipcpb::Admin add = cluster().Change(Change::ADD, eager, /*is_learner=*/true);
  add.mutable_change_membership()->mutable_member()->set_auto_promote(true);
  ASSERT_TRUE(Applied(leader().Administer(add)));
  cluster().ListMembersFor(eager);
  const auto votes = [&](const Machine& machine) {
    return checker().membership().IsVoter(raft::MemberId{cluster().IdOf(machine)});
  };
  cluster().RunFor(10s);
  eager.Start();
  eager.Pause(ipc::Component::kApply, true);
  leader().Kill(ipc::Component::kRaft);  // The next leader must know of it too.
  for (Machine& machine : cluster().machines()) machine.Start();
  cluster().RunFor(10s);
  EXPECT_FALSE(votes(eager));
  eager.Pause(ipc::Component::kApply, false);
  EXPECT_TRUE(Await([&] { return votes(eager); }));
  cluster().RunFor(10s);
  EXPECT_FALSE(votes(plain));
}

}  // namespace
}  // namespace bulkhead::sim
