// Links between members that pass only small messages, or pass everything slowly.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/e2e/faults/relayed_cluster.h"
#include "tests/e2e/harness/faulty_cluster.h"
#include "tests/e2e/harness/short_log.h"

namespace bulkhead::e2e {
namespace {

using namespace std::chrono_literals;
using Path = RelayedCluster::Path;

const std::string kLarge(20'000, 'v');

bool Passes(const Member& member, const std::string& probe) {
  return HttpGet(member.client_port(), probe).starts_with("HTTP/1.1 200");
}

void WaitUntilProbes(const Member& member, bool pass) {
  for (const char* probe : {"/health", "/readyz"}) {
    WaitFor(member.name() + probe + (pass ? " to pass" : " to fail"),
            [&] { return Passes(member, probe) == pass; });
  }
  EXPECT_TRUE(Passes(member, "/livez"));  // A restart would not help.
}

void TryLargePut(const Member& member) {
  Client(member.client_port().Address(), {.timeout = 500ms}).Set("k", kLarge).IgnoreError();
}

class BadLinkTest : public testing::Test {
 protected:
  BadLinkTest() { cluster_->Start(); }

  void ExpectToBeReplaced(Member& old) {
    const size_t led = CountLogged(old, "became leader");
    for (Member& member : cluster_->members()) {
      if (&member == &old) continue;
      SetUntilAcknowledged(member, "k", kLarge);
      WaitUntilProbes(member, true);
    }
    EXPECT_NE(&cluster_->Leader(), &old);
    TryLargePut(old);
    WaitUntilProbes(old, false);
    EXPECT_EQ(CountLogged(old, "became leader"), led);
    ExpectRecovery(old);
  }

  void ExpectRecovery(Member& member) {
    cluster_.SetPath(nullptr, nullptr, Path::kGood);
    SetUntilAcknowledged(member, "k", kLarge);
    WaitUntilProbes(member, true);
  }

  RelayedCluster cluster_{3, {"--disk-stall-timeout=30s"}};
};

TEST_F(BadLinkTest, ALeaderWhoseConnectionsPassOnlySmallMessagesIsReplaced) {
  Member& old = cluster_->Leader();
  cluster_.SetPath(&old, nullptr, Path::kNarrow);
  cluster_.SetPath(nullptr, &old, Path::kNarrow);
  TryLargePut(old);
  ExpectToBeReplaced(old);
}

TEST_F(BadLinkTest, SoIsOneThatCannotSend) {
  Member& old = cluster_->Leader();
  cluster_.SetPath(&old, nullptr, Path::kNarrow);
  ExpectToBeReplaced(old);
}

TEST_F(BadLinkTest, SoIsOneThatCannotReceive) {
  Member& old = cluster_->Leader();
  cluster_.SetPath(nullptr, &old, Path::kNarrow);
  ExpectToBeReplaced(old);
}

// It has every entry, so a read through it would succeed.
TEST_F(BadLinkTest, ProbesFailOnAFollowerThatCannotForwardWrites) {
  Member& follower = cluster_->Follower();
  cluster_.SetPath(&follower, nullptr, Path::kNarrow);
  TryLargePut(follower);
  WaitUntilProbes(follower, false);
  WaitUntilProbes(cluster_->Leader(), true);
  ExpectRecovery(follower);
}

TEST_F(BadLinkTest, ProbesFailOnAFollowerThatGetsNoEntries) {
  Member& follower = cluster_->Follower();
  cluster_.SetPath(nullptr, &follower, Path::kNarrow);
  SetUntilAcknowledged(cluster_->Leader(), "k", kLarge);
  WaitUntilProbes(follower, false);
  ExpectRecovery(follower);
}

TEST_F(BadLinkTest, ProbesFailEverywhereWhenEveryLinkIsBad) {
  cluster_.SetPath(nullptr, nullptr, Path::kNarrow);
  for (Member& member : cluster_->members()) {
    WaitFor(member.name() + " to fail its probe", [&] {
      TryLargePut(member);
      return !Passes(member, "/health");
    });
  }
  ExpectRecovery((*cluster_)[0]);
}

// The entry takes ten election timeouts to arrive.
TEST_F(BadLinkTest, ASlowLinkWithALargeEntryCausesNoElection) {
  Member& leader = cluster_->Leader();
  const uint64_t term = cluster_->Term();
  cluster_.SetPath(nullptr, nullptr, Path::kSlow);
  const std::string value = RandomBytes(1'400'000, 1);
  leader.client().Set("k", value).IgnoreError();  // It outlasts the request timeout too.
  WaitFor("the entry to be committed", [&] { return leader.client().Get("k") == value; });
  EXPECT_EQ(cluster_->Term(), term);
}

TEST(SlowLinkTest, ASnapshotThatTheQuorumWaitsForCausesNoElection) {
  RelayedCluster cluster(3, ShortLog() + Words{"--disk-stall-timeout=30s"});
  cluster->Start();
  Member& behind = cluster->Follower();
  behind.Stop();
  Member& leader = cluster->Leader();
  SetUntilAcknowledged(leader, "k", RandomBytes(300'000, 1));
  LeaveBehind(*cluster, leader.client(), behind);
  Member& other = cluster->Follower();
  const uint64_t term = cluster->Term();

  cluster.SetPath(nullptr, &behind, Path::kSlow);
  behind.Start();
  WaitUntilLogged(behind, "receiving a snapshot");
  other.Kill();
  SetUntilAcknowledged(leader, "k", "v");
  EXPECT_EQ(cluster->Term(), term);
}

}  // namespace
}  // namespace bulkhead::e2e
