#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "shared/api/text.h"
#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {
namespace {

using std::chrono::steady_clock;
using testing::AllOf;
using testing::Ge;
using testing::Le;
using testing::UnorderedElementsAre;

// The TTL in the answer.
absl::StatusOr<int64_t> Renew(Client& client, int64_t id) {
  const auto stream = client.LeaseKeepAlive();
  stream->Send("ID: " + std::to_string(id));
  const auto response = stream->Read();
  if (!response.ok()) return response.status();
  return response->ttl();
}

TEST(LeaseTest, GrantListAndRevoke) {
  Cluster cluster(1);
  Client& client = cluster[0].client();
  const int64_t chosen = client.LeaseGrant(600).value().id();
  EXPECT_GT(chosen, 0);
  EXPECT_EQ(client.LeaseGrant(500, 7).value().ttl(), 500);
  EXPECT_EQ(client.LeaseGrant(500, 7).status(),
            absl::FailedPreconditionError("etcdserver: lease already exists"));
  EXPECT_EQ(client.LeaseGrant(9'000'000'001).status(),
            absl::OutOfRangeError("etcdserver: too large lease TTL"));
  const auto leases = client.LeaseLeases().value();
  ASSERT_EQ(leases.leases_size(), 2);
  EXPECT_THAT((std::array{leases.leases(0).id(), leases.leases(1).id()}),
              UnorderedElementsAre(7, chosen));

  for (const char* key : {"b", "detached", "a"}) ASSERT_OK(client.Set(key, "v", 7));
  ASSERT_OK(client.Set("detached", "v"));
  const auto lease = client.LeaseTimeToLive(7).value();
  EXPECT_EQ(lease.grantedttl(), 500);
  EXPECT_THAT(lease.ttl(), AllOf(Ge(400), Le(500)));
  EXPECT_THAT(lease.keys(), UnorderedElementsAre("a", "b"));

  EXPECT_EQ(client.LeaseRevoke(7).value().header().revision(), 6);
  EXPECT_EQ(client.Get("a"), "<none>");
  EXPECT_EQ(client.Get("b"), "<none>");
  EXPECT_EQ(client.Get("detached"), "v");
  EXPECT_EQ(client.LeaseTimeToLive(7).value().ttl(), -1);
  EXPECT_EQ(Renew(client, 7).value(), 0);
  EXPECT_EQ(client.LeaseRevoke(7).status(),
            absl::NotFoundError("etcdserver: requested lease not found"));
  EXPECT_EQ(client.LeaseGrant(-5).value().ttl(), 2) << "the least TTL";
}

TEST(LeaseTest, ExpiryDeletesKeysInOneRevisionAndNeverEarly) {
  Cluster cluster(3);
  Client& client = cluster.Follower().client();
  const auto stream = client.Watch();
  CreateWatcher(*stream, "key: 'a' range_end: 'z' filters: NOPUT");
  const auto before_grant = steady_clock::now();
  ASSERT_OK(client.LeaseGrant(3, 1));
  ASSERT_OK(client.Txn(R"(success { request_put { key: 'b' lease: 1 } }
                          success { request_put { key: 'a' lease: 1 } })"));

  const auto events = ReadEvents(*stream, 2);
  EXPECT_GE(steady_clock::now() - before_grant, std::chrono::seconds(3));
  EXPECT_EQ(OneLine(events[0].kv()), R"(key: "a" mod_revision: 3)");
  EXPECT_EQ(OneLine(events[1].kv()), R"(key: "b" mod_revision: 3)");
  cluster.ExpectSameData();
}

// Two leases have the same TTL, and only one is renewed.
class TwoLeasesTest : public testing::Test {
 protected:
  static constexpr int64_t kTtl = 4;
  static constexpr int64_t kKept = 1;
  static constexpr int64_t kNeglected = 2;

  TwoLeasesTest() {
    client_.LeaseGrant(kTtl, kKept).value();
    client_.Set("kept", "v", kKept).value();
    client_.LeaseGrant(kTtl, kNeglected).value();
    client_.Set("neglected", "v", kNeglected).value();
  }

  void ExpectOnlyTheNeglectedOneToExpire() {
    WaitFor("the neglected lease to expire", [this] {
      const auto ttl = Renew(client_, kKept);
      if (!absl::IsUnavailable(ttl.status()) && ttl.value() != kTtl) {
        throw std::runtime_error("a renewal was answered with TTL " + std::to_string(*ttl));
      }
      return client_.Get("neglected") == "<none>";
    });
    EXPECT_EQ(client_.Get("kept"), "v");
    EXPECT_THAT(client_.LeaseTimeToLive(kKept).value().keys(), UnorderedElementsAre("kept"));
  }

  Cluster cluster_{3};
  Client& client_ = cluster_.Follower().client();
};

TEST_F(TwoLeasesTest, RenewedThroughAFollower) { ExpectOnlyTheNeglectedOneToExpire(); }

TEST_F(TwoLeasesTest, AcrossTheLeadersDeath) {
  cluster_.Leader().process().KillAll();
  ExpectOnlyTheNeglectedOneToExpire();
}

TEST_F(TwoLeasesTest, AcrossTheDeathOfTheLeadersApplier) {
  cluster_.Leader().KillDaemon("bulkhead-apply");
  ExpectOnlyTheNeglectedOneToExpire();
}

TEST(LeaseTest, OutlivesARestartAndThenExpires) {
  Cluster cluster(1);
  ASSERT_OK(cluster[0].client().LeaseGrant(600, 1));
  ASSERT_OK(cluster[0].client().Set("long", "v", 1));
  ASSERT_OK(cluster[0].client().LeaseGrant(2, 2));
  ASSERT_OK(cluster[0].client().Set("short", "v", 2));
  cluster[0].Stop();
  cluster.Start();
  Client& client = cluster[0].client();
  WaitFor("the short lease to expire", [&] { return client.Get("short") == "<none>"; });
  EXPECT_THAT(client.LeaseTimeToLive(1).value().keys(), UnorderedElementsAre("long"));
}

}  // namespace
}  // namespace bulkhead::e2e
