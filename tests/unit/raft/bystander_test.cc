// Who hears of a write when, while writes are frequent.

#include "tests/unit/raft/core_rig.h"

namespace bulkhead::raft {
namespace {

constexpr Duration kLag = 10ms;

class BystanderTest : public CoreTest {
 protected:
  BystanderTest() { bystander_lag_ = kLag; }

  // Member 1 leads, has had many writes just now, and has told everyone of them.
  void StartBusy(const std::vector<Id>& voters, const std::vector<Id>& learners = {}) {
    Start(voters, learners);
    Campaign(1);
    for (int i = 0; i < 40; ++i) Put(1);
    Pass(1, kLag);
    for (const auto& [id, server] : servers_) ASSERT_EQ(server.core.applicable(), last());
  }

  void Put(Id origin, bool may_lag = true) {
    At(1).core.leader()->Propose(EntryKind::kNormal, "put", origin, may_lag);
    Settle();
  }

  Index last() { return At(1).log.last(); }
  bool Committed() { return At(1).log.commit() == last(); }

  // The ids of the members that hold the last entry, and of those that may apply it.
  std::string Holders() {
    return Those([&](const Server& server) { return server.log.last() == last(); });
  }
  std::string Appliers() {
    return Those([&](const Server& server) { return server.core.applicable() == last(); });
  }
  std::string Those(const std::function<bool(const Server&)>& test) {
    std::string ids;
    for (const auto& [id, server] : servers_) ids += test(server) ? std::to_string(id) : "";
    return ids;
  }
};

TEST_F(BystanderTest, AWriteReachesOnlyAQuorumAndItsOriginUntilTheLagIsOver) {
  StartBusy({1, 2, 3});
  for (const auto& [origin, holders] :
       {std::pair<Id, std::string>{1, "12"}, {2, "12"}, {3, "13"}}) {
    Put(origin);
    EXPECT_EQ(Holders(), holders);
    EXPECT_EQ(Appliers(), std::to_string(origin));
    EXPECT_EQ(At(1).core.NextDeadline(), At(1).core.now() + kLag);
    Pass(1, kLag);
    EXPECT_EQ(Appliers(), "123");
  }
}

TEST_F(BystanderTest, ALearnersWriteStillNeedsAQuorumOfVoters) {
  StartBusy({1, 2, 3, 4, 5}, {6});
  Put(6);
  EXPECT_EQ(Holders(), "1236");
  EXPECT_EQ(Appliers(), "6");
}

TEST_F(BystanderTest, AWriteThatMayNotLagTakesTheOthersWithIt) {
  StartBusy({1, 2, 3});
  Put(2);
  Put(2, /*may_lag=*/false);
  EXPECT_EQ(Holders(), "123");
  Pass(1, kCommitDelay);
  EXPECT_EQ(Appliers(), "123");
}

TEST_F(BystanderTest, RareWritesGoToEveryone) {
  StartBusy({1, 2, 3});
  Pass(1, 50ms);
  for (int i = 0; i < 30; ++i) {
    Put(2);
    ASSERT_EQ(Holders(), "123");
    Pass(1, kLag);
  }
}

TEST_F(BystanderTest, AReadWaitsForNoLagAndNeedsOneMessageBack) {
  StartBusy({1, 2, 3});
  Put(2);
  delivered_.clear();
  const uint64_t ticket = At(3).core.RequestRead();
  Settle();
  EXPECT_EQ(At(3).core.read_grant().id, ticket);
  EXPECT_EQ(At(3).core.read_grant().index, last());
  EXPECT_EQ(Appliers(), "23");
  EXPECT_EQ(Count(Kind::kAppend), 1);
  EXPECT_EQ(Count(Kind::kReadIndexReply) + Count(Kind::kCommit), 0);

  At(1).core.RequestRead();
  Settle();
  EXPECT_EQ(Appliers(), "123");
}

TEST_F(BystanderTest, ASilentHelperCostsOneWaitAndIsThenPassedOver) {
  StartBusy({1, 2, 3});
  Isolate(2);
  Put(1);
  EXPECT_FALSE(Committed());
  EXPECT_TRUE(At(1).core.leader()->AwaitsHelpers());
  EXPECT_EQ(At(1).core.NextDeadline(), At(1).core.now() + kQuorumPatience);
  Pass(1, kQuorumPatience);
  EXPECT_TRUE(Committed());
  Put(1);
  EXPECT_TRUE(Committed());
}

TEST_F(BystanderTest, AStuckDiskAtTheLeaderSoonHasEveryoneAskedAtOnce) {
  StartBusy({1, 2, 3});
  At(1).disk_moves = false;
  int waits = 0;
  for (int i = 0; i < 20; ++i) {
    Put(1);
    if (Committed()) continue;
    EXPECT_FALSE(At(1).core.leader()->AwaitsHelpers());  // Its own sync would do.
    ++waits;
    Pass(1, kQuorumPatience);
    ASSERT_TRUE(Committed());
  }
  EXPECT_EQ(waits, 4);
}

TEST_F(BystanderTest, ALeaderWhoseDiskIsSlowerThanTheOthersDoesNotCountOnIt) {
  StartBusy({1, 2, 3});
  for (int i = 0; i < 10; ++i) {
    At(1).disk_moves = false;
    Put(1);
    EXPECT_EQ(Committed(), i >= 4) << i;
    Pass(1, 3ms);
    FinishSyncs(1);
  }
}

TEST_F(BystanderTest, LeadershipMovesToABystanderAtOnce) {
  StartBusy({1, 2, 3});
  Put(2);
  At(1).core.leader()->TransferTo(3);
  Settle();
  EXPECT_TRUE(Leads(3));
}

}  // namespace
}  // namespace bulkhead::raft
