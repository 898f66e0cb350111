// Appliers that move, but more slowly than clients write.

#include "daemons/frontend/backend/admission.h"
#include "proto/etcd/log_entry.pb.h"
#include "tests/sim/scenario.h"

namespace bulkhead::sim {
namespace {

using ipc::Component;

class SlowApplierTest : public RaftScenarioTest {
 protected:
  static constexpr Duration kEntryTime = 10ms;

  SlowApplierTest() {
    config_.snapshot_count = Config().snapshot_count;
    config_.snapshot_catchup_entries = Config().snapshot_catchup_entries;
  }

  void SlowDownAll() {
    for (Machine& machine : cluster().machines()) machine.store.entry_time = kEntryTime;
  }

  // Proposes twice as fast as a slow applier applies. Returns the last write.
  uint64_t Overload(Machine& machine, Duration duration) {
    uint64_t write = 0;
    for (; duration > 0s; duration -= kEntryTime / 2) {
      write = machine.Propose();
      cluster().RunFor(kEntryTime / 2);
    }
    return write;
  }

  // How long a slow applier needs for the entries that its member has committed.
  static Duration Owed(const Machine& machine) {
    return static_cast<int>(Raw(machine.raft()->log()->commit()) - machine.applied()) * kEntryTime;
  }

  // Overloads the leader, and checks that `slow` is kept busy but never far behind.
  void ExpectPacedBy(const Machine& slow) {
    Overload(leader(), 3s);
    const Index before = slow.applied();
    for (int i = 0; i < 50; ++i) {
      Overload(leader(), 100ms);
      ASSERT_LT(Owed(slow), 500ms);
    }
    EXPECT_GE(slow.applied() - before, 4750ms / kEntryTime);
    EXPECT_EQ(checker().elections(), 1);
  }
};

TEST_F(SlowApplierTest, WritersSlowDownWhileReadsAndRenewalsGoOn) {
  Found(3);
  etcdserverpb::InternalRaftRequest grant;
  grant.mutable_lease_grant()->set_ttl(2);
  const auto lease = static_cast<int64_t>(leader().Write(grant));
  ASSERT_TRUE(Applied(lease));
  SlowDownAll();
  for (int i = 0; i < 30; ++i) {
    const uint64_t renewal = Follower().Renew(lease);
    const uint64_t read = Follower().Read();
    const uint64_t own = leader().ProposeAsApplier();
    Overload(Follower(1), 600ms);
    ASSERT_EQ(Follower().ResultOf(renewal), absl::OkStatus());
    ASSERT_EQ(Follower().ResultOf(read), absl::OkStatus());
    ASSERT_TRUE(checker().WasApplied(own));
  }
  EXPECT_EQ(checker().model().leases().at(lease).ended, std::nullopt);
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(SlowApplierTest, HeldWritesDrainWithoutABurst) {
  Found(3);
  SlowDownAll();
  const uint64_t last = Overload(leader(), 4s);
  EXPECT_TRUE(Await([&] { return leader().ResultOf(last) || Owed(leader()) >= 500ms; }));
  EXPECT_EQ(leader().ResultOf(last), absl::OkStatus());

  // Then the throttle goes off, and a burst is committed at once.
  cluster().RunFor(2s);
  for (int i = 0; i < 100; ++i) leader().Propose();
  cluster().RunFor(50ms);
  EXPECT_GT(Owed(leader()), 900ms);
}

TEST_F(SlowApplierTest, AWriteThatIsHeldTooLongIsRefusedAndNeverApplied) {
  Found(1);
  leader().Pause(Component::kApply, true);
  Overload(leader(), 500ms);
  const uint64_t held = leader().Propose();
  cluster().RunFor(5s);
  EXPECT_EQ(leader().ResultOf(held), std::nullopt);
  EXPECT_EQ(AnswerTo(leader(), held), frontend::ShedWrite());
  leader().Pause(Component::kApply, false);
  EXPECT_TRUE(Write(leader()));
  EXPECT_FALSE(checker().WasApplied(held));
}

TEST_F(SlowApplierTest, ASlowLeaderSetsThePace) {
  Found(3);
  leader().store.entry_time = kEntryTime;
  ExpectPacedBy(leader());
}

TEST_F(SlowApplierTest, ASlowNetworkDoesNotLowerThePace) {
  Found(3);
  SlowDownAll();
  cluster().weather.latency = 150ms;
  ExpectPacedBy(leader());
}

TEST_F(SlowApplierTest, SlowFollowersSetThePaceIfAQuorumNeedsOne) {
  Found(3);
  Follower(0).store.entry_time = kEntryTime;
  Follower(1).store.entry_time = 2 * kEntryTime;
  ExpectPacedBy(Follower(0));
}

TEST_F(SlowApplierTest, ASlowFollowerSlowsOthersOnlyOnceItIsNeeded) {
  Found(3);
  Follower(0).store.entry_time = kEntryTime;
  EXPECT_TRUE(Applied(Overload(leader(), 2s), 20ms));
  EXPECT_GT(Owed(Follower(0)), 1500ms);
  Follower(1).Kill();
  cluster().RunFor(1100ms);
  ExpectPacedBy(Follower(0));
}

TEST_F(SlowApplierTest, AStuckFollowerHoldsNoWritesThoughItIsNeeded) {
  Found(3);
  Follower(0).Pause(Component::kApply, true);
  Follower(1).Kill();
  Overload(leader(), 2s);
  EXPECT_TRUE(Applied(Overload(leader(), 1s), 20ms));
}

TEST_F(SlowApplierTest, AReplayingApplierHoldsNoWrites) {
  Found(3);
  leader().Kill(Component::kApply);
  Overload(Follower(), 2s);
  leader().store.entry_time = kEntryTime;
  leader().Start(Component::kApply);
  cluster().RunFor(1s);
  EXPECT_TRUE(Applied(Overload(Follower(), 1s), 20ms));
  EXPECT_GT(Owed(leader()), 2s);
}

TEST_F(SlowApplierTest, ALeaderThatLagsAloneHandsOver) {
  Found(3);
  Machine& old = leader();
  old.store.entry_time = kEntryTime;
  for (int i = 0; i < 2000; ++i) Follower().Propose();
  cluster().RunFor(4s);
  EXPECT_NE(cluster().Leader(), &old);
  EXPECT_EQ(AnswerTo(leader(), leader().Propose()), absl::OkStatus());
  cluster().RunFor(20s);
  EXPECT_EQ(checker().elections(), 2);
}

TEST_F(SlowApplierTest, MembersThatAllLagKeepTheirLeaderAndFailOverPromptly) {
  Found(3);
  SlowDownAll();
  for (int i = 0; i < 2000; ++i) Follower().Propose();
  cluster().RunFor(10s);
  EXPECT_EQ(checker().elections(), 1);
  leader().Kill();
  EXPECT_TRUE(Await([&] { return cluster().Leader() != nullptr; }, 300ms));
}

}  // namespace
}  // namespace bulkhead::sim
