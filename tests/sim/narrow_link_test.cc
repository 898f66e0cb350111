// Links that pass heartbeats and votes, and stall at the first large message.

#include "tests/sim/scenario.h"

namespace bulkhead::sim {
namespace {

constexpr size_t kLarge = 2000;

class NarrowLinkTest : public RaftScenarioTest {
 protected:
  void NarrowFrom(Machine& machine) {
    for (Machine& other : cluster().machines()) machine.sends_only_small_to.insert(&other);
  }
  void NarrowTo(const Machine& machine) {
    for (Machine& other : cluster().machines()) other.sends_only_small_to.insert(&machine);
  }
  void Widen() {
    for (Machine& machine : cluster().machines()) machine.sends_only_small_to.clear();
  }
  bool ServesLarge(Machine& machine, Duration limit = 500ms) {
    const uint64_t write = machine.Propose(kLarge);
    return Await([&] { return checker().WasServed(write); }, limit);
  }

  void ExpectOneChangeOfLeader(Machine& old) {
    Machine& follower = Follower();
    // It is sent again once the term has changed.
    EXPECT_TRUE(ServesLarge(follower, 4 * config_.election_timeout));
    EXPECT_NE(cluster().Leader(), &old);
    for (int i = 0; i < 30; ++i) {
      old.Propose(kLarge);
      EXPECT_TRUE(ServesLarge(follower));
      cluster().RunFor(1s);
    }
    Widen();
    cluster().RunFor(3s);
    EXPECT_TRUE(ServesLarge(old));
    EXPECT_EQ(checker().elections(), 2);
  }
};

TEST_F(NarrowLinkTest, ALeaderThatCannotSendEntriesGivesWayOnce) {
  for (const bool pre_vote : {true, false}) {
    config_.pre_vote = pre_vote;
    Found(3);
    NarrowFrom(leader());
    ExpectOneChangeOfLeader(leader());
  }
}

TEST_F(NarrowLinkTest, ALeaderThatCannotReceiveProposalsGivesWayOnce) {
  Found(3);
  Machine& old = leader();
  NarrowTo(old);
  Follower().Propose(kLarge);
  ASSERT_TRUE(Await([&] { return !old.leads(); }, 6s));
  cluster().RunFor(100ms);
  for (Machine& machine : cluster().machines()) {
    EXPECT_TRUE(&machine == &old || ServesLarge(machine));
  }
  cluster().RunFor(30s);
  EXPECT_EQ(checker().elections(), 2);
}

TEST_F(NarrowLinkTest, ALeaderThatReachesOnlyAMinorityGivesWayOnce) {
  Found(5);
  NarrowFrom(leader());
  leader().sends_only_small_to.erase(&Follower(3));
  ExpectOneChangeOfLeader(leader());
}

TEST_F(NarrowLinkTest, OneFollowersLinksCauseNoElection) {
  Found(3);
  Machine& follower = Follower();
  NarrowFrom(follower);
  NarrowTo(follower);
  for (int i = 0; i < 30; ++i) {
    follower.Propose(kLarge);
    EXPECT_TRUE(ServesLarge(leader()));
    cluster().RunFor(1s);
  }
  Widen();
  EXPECT_TRUE(CaughtUp(follower));
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(NarrowLinkTest, ConnectionsThatStallOnceAreReplacedWithoutAnElection) {
  Found(3);
  NarrowFrom(leader());
  const uint64_t write = leader().Propose(kLarge);
  cluster().RunFor(10ms);
  Widen();
  EXPECT_TRUE(Applied(write, 2 * config_.election_timeout));
  EXPECT_EQ(checker().elections(), 1);
}

TEST_F(NarrowLinkTest, WithNoGoodQuorumNobodyIsElectedUntilTheFaultEnds) {
  Found(3);
  Machine& old = leader();
  Follower().Kill();
  NarrowFrom(old);
  old.Propose(kLarge);
  cluster().RunFor(30s);
  EXPECT_EQ(cluster().Leader(), nullptr);
  EXPECT_EQ(checker().elections(), 1);
  Widen();
  EXPECT_TRUE(ServesLarge(old, 6s));
}

}  // namespace
}  // namespace bulkhead::sim
