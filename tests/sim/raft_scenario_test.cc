// What whole members do in particular situations. Times here are simulated, and so exact.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "daemons/frontend/backend/admission.h"
#include "daemons/raft/member/applier_link.h"
#include "shared/api/errors.h"
#include "shared/api/ids.h"
#include "tests/sim/scenario.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::sim {
namespace {

using ipc::Component;
using testing::HasSubstr;

// Adds a hard state to a stopped member's log.
void SaveTerm(Disk& disk, Term term) {
  wal::ManualBackground background;
  const auto log = wal::Log::Open(*disk.files, background, {}).value();
  CHECK(log->Add({.type = wal::RecordType::kHardState, .term = term}).ok() && log->Commit().ok());
  disk.unsynced = {{.type = ipc::Type::kSaveHardState, .term = term}};
}

TEST_F(RaftScenarioTest, FoundersDeriveEtcdsIds) {
  Found(3);
  std::vector<Id> ids;
  for (const Machine& machine : cluster().machines()) {
    ids.push_back(bulkhead::MemberId({machine.url()}, "etcd-cluster"));
    EXPECT_EQ(machine.role().member_id, ids.back());
  }
  EXPECT_EQ(leader().role().cluster_id, ClusterId(ids));
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(RaftScenarioTest, FollowersForwardWritesReadsAndCalls) {
  Found(3);
  EXPECT_TRUE(Write(Follower()));
  const uint64_t read = Follower().Read();
  EXPECT_EQ(AnswerTo(Follower(), Follower().CallLeader()), absl::OkStatus());
  EXPECT_TRUE(Await([&] { return checker().WasServed(read); }));
  EXPECT_FALSE(Applied(Follower().ProposeAsApplier()));
  EXPECT_TRUE(Applied(leader().ProposeAsApplier()));
}

TEST_F(RaftScenarioTest, AFollowerWithAWatcherIsToldOfEachCommitWithoutWaitingForTheNextAppend) {
  const auto commits_told = [&](bool watched) {
    Found(3);
    cluster().weather.latency = 10us;
    for (Machine& machine : cluster().machines()) machine.disk.sync_time = 10us;
    Follower(0).SetSubscriberAway(true);
    Follower(1).SetSubscriberAway(!watched);
    cluster().RunFor(500ms);  // Events stay on for a while after the last watcher.
    cluster().messages_sent.clear();
    for (int i = 0; i < 100; ++i) {
      leader().Propose();
      cluster().RunFor(800us);
    }
    EXPECT_EQ(checker().violation(), "");
    return cluster().messages_sent[raft::Kind::kCommitNotice];
  };
  EXPECT_LT(commits_told(false), 10U);
  EXPECT_GE(commits_told(true), 90U);
}

TEST_F(RaftScenarioTest, AnIdleClusterSendsOnlyHeartbeatsAndAFewNotes) {
  Found(3);
  cluster().RunFor(2s);
  cluster().messages_sent.clear();
  cluster().RunFor(5s);
  // The appliers go on comparing their digests: at most a question and an answer a second for each
  // follower.
  EXPECT_LE(cluster().messages_sent[raft::Kind::kApplierNote], 20);
  cluster().messages_sent.erase(raft::Kind::kApplierNote);
  EXPECT_THAT(cluster().messages_sent,
              testing::ElementsAre(testing::Key(raft::Kind::kHeartbeat),
                                   testing::Key(raft::Kind::kHeartbeatResponse)));
}

TEST_F(RaftScenarioTest, FailsOverWithoutWaitingOutTheElectionTimeout) {
  Found(3);
  leader().Kill(Component::kRaft);
  cluster().RunFor(300ms);
  ASSERT_NE(cluster().Leader(), nullptr);
  EXPECT_TRUE(Write(leader()));
}

TEST_F(RaftScenarioTest, RestartingTheLeadersOtherDaemonsCausesNoElection) {
  Found(3);
  for (const Component daemon : {Component::kWal, Component::kApply}) {
    const uint64_t write = leader().Propose();
    cluster().RunFor(300us);
    leader().Kill(daemon);
    EXPECT_TRUE(Applied(write));
    cluster().RunFor(2s);
    leader().Start(daemon);
    EXPECT_TRUE(Write(leader()));
    EXPECT_TRUE(CaughtUp(leader()));
  }
  cluster().RunFor(10s);
  EXPECT_EQ(leader().disk.synced.last(), checker().last_applied());
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(RaftScenarioTest, ALeaderWhoseDiskHangsCommitsAndThenHandsOver) {
  Found(3);
  Machine& old = leader();
  old.disk.hung = true;
  EXPECT_TRUE(Write(Follower(), 50ms));
  cluster().RunFor(1300ms);
  EXPECT_NE(cluster().Leader(), &old);
  EXPECT_TRUE(Write(old));
  cluster().RunFor(10s);
  EXPECT_EQ(checker().elections(), 2);

  // Its store has gone past its log, which is reset to match.
  WriteMany(60);
  old.Kill();
  ASSERT_GT(old.store.flushed, old.disk.synced.last());
  old.disk.hung = false;
  old.Start();
  EXPECT_TRUE(CaughtUp(old));
  EXPECT_EQ(old.store.snapshots_installed, 0);
}

TEST_F(RaftScenarioTest, ALeaderWhoseApplierStallsHandsOver) {
  Found(3);
  Machine& old = leader();
  old.Pause(Component::kApply, true);
  Follower().CallLeader();  // Nothing is written, so only this shows the stall.
  cluster().RunFor(2s);
  EXPECT_NE(cluster().Leader(), &old);
  EXPECT_EQ(AnswerTo(leader(), leader().CallLeader()), absl::OkStatus());
}

TEST_F(RaftScenarioTest, SlowDisksEverywhereCauseNoElectionButAllowOne) {
  Found(3);
  for (Machine& machine : cluster().machines()) machine.disk.sync_time = 3s;
  uint64_t write = 0;
  for (int i = 0; i < 200; ++i) {
    write = Follower().Propose();
    cluster().RunFor(150ms);
  }
  EXPECT_TRUE(Applied(write, 10s));
  EXPECT_EQ(checker().elections(), 1);

  leader().Kill();
  cluster().RunFor(20s);
  ASSERT_NE(cluster().Leader(), nullptr);
  EXPECT_TRUE(Write(leader(), 10s));
}

TEST_F(RaftScenarioTest, AFullTailRefusesWritesAndLosesNone) {
  Found(1);
  leader().disk.hung = true;
  std::vector<uint64_t> writes(raft::kTailBytesMax >> 20);
  for (uint64_t& write : writes) write = leader().Propose(1 << 20);
  EXPECT_EQ(AnswerTo(leader(), leader().Propose()), frontend::ShedWrite());
  leader().disk.hung = false;
  for (const uint64_t write : writes) EXPECT_TRUE(Applied(write, 30s));
  EXPECT_TRUE(Write(leader()));
}

TEST_F(RaftScenarioTest, RefusesWritesWhileTheApplierIsFarBehind) {
  Found(1);
  leader().Pause(Component::kApply, true);
  for (Index i = 0; i <= raft::kUnappliedMax; ++i) leader().Propose();
  cluster().RunFor(100ms);
  EXPECT_EQ(AnswerTo(leader(), leader().Propose()), frontend::ShedWrite());
  leader().Pause(Component::kApply, false);
  cluster().RunFor(100ms);
  EXPECT_TRUE(Write(leader()));
}

TEST_F(RaftScenarioTest, HandsOverBeforeStopping) {
  Found(3);
  Machine& old = leader();
  Machine& fit = Follower(1);
  Follower(0).Leave();
  old.Leave();
  EXPECT_TRUE(Await([&] { return old.handed_over; }, 100ms));
  EXPECT_EQ(cluster().Leader(), &fit);

  cluster().RunFor(200ms);
  fit.Leave();  // Nobody is left to take over.
  EXPECT_TRUE(Await([&] { return fit.handed_over; }, 10ms));
}

TEST_F(RaftScenarioTest, MovesTheLeaderOnRequest) {
  Found(3);
  Machine& old = leader();
  Machine& target = Follower();
  EXPECT_EQ(AnswerTo(target, Move(target, cluster().IdOf(target))), errors::kNotLeader.status());
  EXPECT_EQ(AnswerTo(old, Move(old, 12345)), errors::kBadTransferee.status());
  EXPECT_EQ(AnswerTo(old, Move(old, cluster().IdOf(target))), absl::OkStatus());
  EXPECT_EQ(cluster().Leader(), &target);
}

TEST_F(RaftScenarioTest, WritesHeldForATransferThatFailsAreAppended) {
  Found(3);
  Follower().side = 1;
  const uint64_t move = Move(leader(), cluster().IdOf(Follower()));
  const uint64_t write = Follower(1).Propose();
  cluster().RunFor(5ms);
  const uint64_t held = Follower(1).Propose();
  EXPECT_FALSE(Applied(held, 500ms));
  EXPECT_EQ(AnswerTo(leader(), move), errors::kTransferTimeout.status());
  EXPECT_TRUE(Applied(write) && Applied(held));
}

TEST_F(RaftScenarioTest, OneSnapshotIsEnoughUnderLoad) {
  Found(3);
  Machine& laggard = Follower();
  laggard.Kill();
  cluster().RunFor(2s);
  WriteMany(100);
  EXPECT_GT(leader().disk.synced.mark, 50);
  cluster().weather.latency = 100ms;  // Far more is written meanwhile than the log usually keeps.
  laggard.Start();
  for (int i = 0; i < 1000; ++i) {
    leader().Propose();
    cluster().RunFor(3ms);
  }
  EXPECT_TRUE(CaughtUp(laggard));
  EXPECT_EQ(laggard.store.snapshots_installed, 1);
}

TEST_F(RaftScenarioTest, ALostStoreIsRepairedByTheLeader) {
  Found(3);
  WriteMany(100);
  Machine& machine = Follower();
  machine.Kill();
  machine.store = {};
  machine.Start();
  EXPECT_TRUE(CaughtUp(machine));
  EXPECT_EQ(machine.store.snapshots_installed, 1);
}

TEST_F(RaftScenarioTest, ALoneMemberRefusesToRunWithHalfOfItsData) {
  Found(1);
  WriteMany(100);
  Machine& machine = leader();
  machine.Kill();
  const StoreFiles store = std::exchange(machine.store, {});
  EXPECT_THAT(FailureOf(machine), HasSubstr("no leader can send a snapshot"));
  machine.store = store;
  machine.disk = {};
  EXPECT_THAT(FailureOf(machine), HasSubstr("is --wal-dir right"));
}

TEST_F(RaftScenarioTest, AMemberThatLostItsDataDoesNotRejoin) {
  Found(3);
  Machine& machine = Follower();
  cluster().RunFor(200ms);
  machine.Kill();
  Disk old_disk = machine.disk.Copy();
  machine.Start();
  WriteMany(5);
  machine.Kill();
  machine.disk = {};
  machine.store = {};
  EXPECT_THAT(FailureOf(machine), HasSubstr("has already been bootstrapped"));
  machine.config.join_existing = true;
  EXPECT_THAT(FailureOf(machine), HasSubstr("has already been bootstrapped"));
  machine.disk = std::move(old_disk);
  EXPECT_THAT(FailureOf(machine), HasSubstr("its data was lost"));
  EXPECT_TRUE(Write(leader()));
}

TEST_F(RaftScenarioTest, AJoinerNeedsToBeListedAndToListEveryone) {
  Found(3);
  Machine& stranger = cluster().AddMachine();
  cluster().ListMembersFor(stranger);
  EXPECT_THAT(FailureOf(stranger), HasSubstr("run `member add`"));
  Machine& joiner = Add(false);
  joiner.config.initial_cluster.erase("m0");
  EXPECT_THAT(FailureOf(joiner), HasSubstr("member count is unequal"));
  cluster().ListMembersFor(joiner);
  joiner.side = 1;
  EXPECT_THAT(FailureOf(joiner), HasSubstr("cannot fetch cluster info"));
  joiner.side = 0;
  joiner.Start();
  EXPECT_TRUE(CaughtUp(joiner));
}

TEST_F(RaftScenarioTest, APromotionSurvivesTruncationAndRestart) {
  Found(1);
  Machine& learner = Add(true);
  const ipcpb::Admin promote = cluster().Change(Change::PROMOTE, learner);
  EXPECT_EQ(AnswerTo(leader(), leader().Administer(promote)), errors::kLearnerNotReady.status());
  learner.Start();
  ASSERT_TRUE(CaughtUp(learner));
  cluster().RunFor(100ms);
  EXPECT_TRUE(learner.role().is_learner);
  ASSERT_TRUE(Applied(learner.Administer(promote)));
  EXPECT_EQ(AnswerTo(learner, learner.Administer(promote)), errors::kNotLearner.status());

  const Index promoted = checker().last_applied();
  WriteMany(100);
  for (Machine& machine : cluster().machines()) {
    ASSERT_GT(machine.disk.synced.mark, promoted);
    machine.Kill();
    machine.Start();
  }
  cluster().RunFor(1s);
  for (Machine& machine : cluster().machines()) {
    EXPECT_EQ(machine.raft()->log()->membership().voters().size(), 2);
  }
  EXPECT_FALSE(learner.role().is_learner);
  EXPECT_TRUE(Write(learner));
}

TEST_F(RaftScenarioTest, TheStrictCheckCountsOnlyLastingConnections) {
  Found(3);
  const ipcpb::Admin add = cluster().Change(Change::ADD, cluster().AddMachine());
  EXPECT_EQ(AnswerTo(leader(), leader().Administer(add)), errors::kUnhealthy.status());
  cluster().RunFor(5s);
  EXPECT_TRUE(Applied(leader().Administer(add)));
}

TEST_F(RaftScenarioTest, ALeaderThatRemovesItselfIsReplacedAndStaysOut) {
  Found(2);
  cluster().RunFor(6s);
  Machine& old = leader();
  Machine& other = Follower();
  ASSERT_TRUE(Applied(old.Administer(cluster().Change(Change::REMOVE, old))));
  const Index removal = checker().last_applied();
  EXPECT_TRUE(Await([&] { return other.leads() && old.applied() >= removal; }, 100ms));
  EXPECT_TRUE(Await([&] { return old.retired; }, 2s));
  cluster().RunFor(10ms);
  other.Kill();
  old.Start();
  EXPECT_TRUE(Await([&] { return old.retired; }, 100ms));
}

TEST_F(RaftScenarioTest, TheLastVoterHearsOfARemovalThatOnlyALearnerKnowsOf) {
  Found(2);
  Machine& old = leader();
  Machine& last = Follower();
  Add(true).Start();
  cluster().RunFor(6s);
  old.Administer(cluster().Change(Change::REMOVE, old));
  ASSERT_TRUE(Await([&] { return last.raft()->log()->has_uncommitted_membership(); }));
  old.cannot_reach.insert(&last);
  ASSERT_TRUE(Await([&] { return old.retired; }));
  EXPECT_TRUE(Write(last, 5s));
}

TEST_F(RaftScenarioTest, ARemovedLearnerIsToldAgainIfTheNoticeIsLost) {
  Found(1);
  Machine& voter = leader();
  Machine& learner = Add(true);
  learner.Start();
  cluster().RunFor(1s);
  voter.cannot_reach.insert(&learner);
  voter.Administer(cluster().Change(Change::REMOVE, learner));
  cluster().RunFor(500ms);
  voter.cannot_reach.clear();
  EXPECT_TRUE(Await([&] { return learner.retired; }));
}

TEST_F(RaftScenarioTest, AMemberRemovedWhileAwayIsToldWhenItReturns) {
  Found(3);
  Machine& away = Follower();
  away.Kill();
  cluster().RunFor(100ms);  // The strict check lets it go once it is seen to be down.
  ASSERT_TRUE(Applied(leader().Administer(cluster().Change(Change::REMOVE, away))));
  away.Start();
  EXPECT_TRUE(Await([&] { return away.retired; }, 2s));
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(RaftScenarioTest, ForcingANewClusterKeepsAcknowledgedWrites) {
  Found(3);
  Machine& survivor = leader();
  ASSERT_TRUE(Write(survivor));
  cluster().RunFor(10ms);
  const Index acknowledged = checker().last_applied();
  for (Machine& machine : cluster().machines()) machine.Kill();
  ASSERT_LT(survivor.disk.synced.hard_state.commit, acknowledged);
  survivor.config.force_new_cluster = true;
  survivor.Start();
  cluster().RunFor(100ms);
  EXPECT_TRUE(Write(survivor));  // The checker has compared the replayed entries.
  EXPECT_EQ(checker().membership().proto().members_size(), 1);
  EXPECT_EQ(checker().membership().proto().removed_ids_size(), 2);
}

TEST_F(RaftScenarioTest, AFounderWhoseFirstWriteIsTornStartsWithTheSameEntry) {
  cluster_.emplace(1, 3, config_);
  Machine& torn = cluster()[0];
  torn.Start();
  ASSERT_TRUE(Await([&] { return torn.disk.synced.has_identity; }));
  torn.Kill();
  ASSERT_EQ(torn.disk.synced.last(), 0);
  // It had heard of a later term by the time it first wrote, and only that reached the disk.
  SaveTerm(torn.disk, 2);
  for (Machine& machine : cluster().machines()) machine.Start();
  ASSERT_TRUE(Await([&] { return cluster().Leader() != nullptr; }));
  EXPECT_TRUE(Write(torn));
  EXPECT_TRUE(CaughtUp(torn));
}

TEST_F(RaftScenarioTest, IgnoresATermThatNoElectionCouldFollow) {
  Found(3);
  Machine& target = Follower();
  const MemberId from{cluster().IdOf(leader())};
  target.raft()->Inject(from, raft::TimeoutNow{raft::Term{UINT64_MAX}});
  cluster().RunFor(3s);
  EXPECT_TRUE(Write(target));
  EXPECT_EQ(checker().elections(), 1);
}

}  // namespace
}  // namespace bulkhead::sim
