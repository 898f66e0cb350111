// A member whose applier says that its data differs from the majority's.

#include "shared/api/errors.h"
#include "tests/sim/scenario.h"

namespace bulkhead::sim {
namespace {

using DivergedTest = RaftScenarioTest;

TEST_F(DivergedTest, ALeaderHandsOverAtOnceToASoundMember) {
  Found(5);
  Machine& old = leader();
  Machine& sound = Follower(3);
  for (size_t i = 0; i < 3; ++i) Follower(i).raft()->SetDiverged(true);
  cluster().RunFor(200ms);
  old.raft()->SetDiverged(true);
  EXPECT_TRUE(Await([&] { return sound.leads(); }, 50ms));
  EXPECT_TRUE(Write(sound));  // The others still acknowledge.
  cluster().RunFor(10s);
  EXPECT_EQ(checker().elections(), 2);
}

TEST_F(DivergedTest, IsNoTargetForAMoveUntilItIsSoundAgain) {
  Found(3);
  Machine& old = leader();
  Machine& target = Follower();
  const Id id = cluster().IdOf(target);
  target.raft()->SetDiverged(true);
  // The leader has not heard yet, so the target itself must decline.
  EXPECT_EQ(AnswerTo(old, Move(old, id)), errors::kTransferTimeout.status());
  EXPECT_EQ(AnswerTo(old, Move(old, id)), errors::kBadTransferee.status());
  target.raft()->SetDiverged(false);
  cluster().RunFor(200ms);
  EXPECT_EQ(AnswerTo(old, Move(old, id)), absl::OkStatus());
}

TEST_F(DivergedTest, VotesButLetsTheOtherSurvivorWin) {
  for (const size_t which : {0, 1}) {
    for (const bool silently : {false, true}) {
      Found(3);
      Machine& old = leader();
      Machine& sound = Follower(1 - which);
      Follower(which).raft()->SetDiverged(true);
      cluster().RunFor(200ms);
      silently ? old.Pause(ipc::Component::kRaft, true) : old.Kill();
      EXPECT_TRUE(Await([&] { return sound.leads(); }, 3s));
      EXPECT_EQ(checker().elections(), 2);
    }
  }
}

TEST_F(DivergedTest, LeadsOnlyUntilTheOtherSurvivorHasItsEntries) {
  Found(3);
  Machine& old = leader();
  Machine& diverged = Follower(0);
  Machine& behind = Follower(1);
  diverged.raft()->SetDiverged(true);
  behind.Kill();
  WriteMany(3);
  old.Kill();
  behind.Start();
  ASSERT_TRUE(Await([&] { return behind.leads(); }));
  EXPECT_EQ(checker().elections(), 3);
  EXPECT_TRUE(Write(behind));
}

TEST_F(DivergedTest, ASoleVoterStillLeads) {
  Found(1);
  leader().raft()->SetDiverged(true);
  cluster().RunFor(10s);
  EXPECT_TRUE(Write(cluster()[0]));
  EXPECT_EQ(checker().elections(), 1);
}

}  // namespace
}  // namespace bulkhead::sim
