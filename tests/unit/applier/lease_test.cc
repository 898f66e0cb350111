// Lease deadlines across elections, restarts and stalls.

#include <gtest/gtest.h>

#include "shared/api/errors.h"
#include "shared/api/text.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using Texts = std::vector<std::string>;
using Ttls = std::vector<int64_t>;

class ApplierLeaseTest : public testing::Test, protected Member {
 protected:
  // With one key, named after it.
  void Grant(int64_t id, int64_t ttl) {
    ASSERT_OK(
        Write("lease_grant { ID: " + std::to_string(id) + " TTL: " + std::to_string(ttl) + " }")
            .status);
    Put(std::to_string(id), "", id);
    Turn();
  }

  void Call(const std::string& query, uint64_t in_term) {
    Deliver(kRaft, ipc::RoutedQuery{77, next_request++, kOtherId, in_term},
            FromText<ipcpb::Query>(query).SerializeAsString());
  }

  void KeepAlive(int64_t id) { Call("lease_keep_alive { ID: " + std::to_string(id) + " }", term); }

  // The TTLs of the renewals answered since the last look.
  Ttls Renewals() {
    Turn();
    Ttls ttls;
    for (const auto& result : Take<ipc::RoutedResult>(raft)) {
      EXPECT_EQ(result.header.caller, kOtherId);
      ttls.push_back(Answer{.bytes = result.payload}.As<pb::LeaseKeepAliveResponse>().ttl());
    }
    return ttls;
  }

  pb::LeaseTimeToLiveResponse TimeToLive(int64_t id) {
    Call("lease_time_to_live { keys: true ID: " + std::to_string(id) + " }", term);
    return Answer{.bytes = Take<ipc::RoutedResult>(raft).at(0).payload}
        .As<pb::LeaseTimeToLiveResponse>();
  }

  // Commits the one proposal, a barrier, and returns the expiry that follows it.
  pb::InternalRaftRequest PassBarrier() {
    const auto proposals = TakeProposals();
    CHECK(proposals.size() == 1 && proposals[0].has_barrier());
    Append(proposals[0].SerializeAsString());
    return TakeProposals().at(0);
  }
};

TEST_F(ApplierLeaseTest, ExpiresOnTimeUnlessRenewed) {
  Start();
  Lead();
  Grant(1, 5);
  Grant(2, 5);
  Advance(milliseconds(4999));
  KeepAlive(2);
  EXPECT_EQ(Renewals(), Ttls{5});
  EXPECT_EQ(Count(), 2);
  Advance(milliseconds(1));
  EXPECT_EQ(Count(), 1);
  EXPECT_EQ(TimeToLive(1).ttl(), -1);
  EXPECT_EQ(TimeToLive(2).ttl(), 4);
  EXPECT_EQ(TimeToLive(2).grantedttl(), 5);
  EXPECT_EQ(TimeToLive(2).keys(0), "2");
  KeepAlive(1);
  EXPECT_EQ(Renewals(), Ttls{0});
  Advance(seconds(5));
  EXPECT_EQ(Count(), 0);
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

TEST_F(ApplierLeaseTest, GrantChecksItsRequestAndListIsSoonestFirst) {
  Start();
  Lead();
  Grant(1, 9'000'000'000);
  Grant(2, 50);
  Grant(3, 20);
  EXPECT_EQ(Write("lease_grant { ID: 1 TTL: 5 }").status, errors::kLeaseExists.status());
  EXPECT_EQ(Write("lease_grant { ID: 4 TTL: 9000000001 }").status,
            errors::kLeaseTtlTooLarge.status());
  EXPECT_EQ(TimeToLive(1).ttl(), 9'000'000'000);
  auto list = Read("lease_leases {}").As<pb::LeaseLeasesResponse>();
  list.clear_header();
  EXPECT_EQ(OneLine(list), "leases { ID: 3 } leases { ID: 2 } leases { ID: 1 }");
}

TEST_F(ApplierLeaseTest, RevokeDeletesItsKeysInOrderInOneRevision) {
  Start();
  Grant(1, 5);
  Grant(2, 5);
  for (const char* key : {"z", "moved", "b", "freed"}) Put(key, "", 1);
  Put("moved", "", 2);
  Put("freed", "");
  Deliver(kApi, ipc::WatchSync{1, 1});
  EXPECT_EQ(Write("lease_revoke { ID: 1 }").As<pb::LeaseRevokeResponse>().header().revision(), 10);
  Texts deleted;
  for (const std::string& event : DescribeEvents(Take<ipc::Events>(api).at(0).payload)) {
    deleted.push_back(event.substr(0, event.find(" prev_kv")));
  }
  EXPECT_EQ(deleted, (Texts{R"(type: DELETE kv { key: "1" mod_revision: 10 })",
                            R"(type: DELETE kv { key: "b" mod_revision: 10 })",
                            R"(type: DELETE kv { key: "z" mod_revision: 10 })"}));
}

TEST_F(ApplierLeaseTest, NewLeaderWaitsForItsOwnEntryAndStartsLeasesAgain) {
  Start();
  Grant(1, 5);
  KeepAlive(1);
  Advance(seconds(60));
  SetRole(2, kId);
  Call("lease_keep_alive { ID: 1 }", 1);
  KeepAlive(9);
  Advance(seconds(60));
  EXPECT_EQ(Renewals(), Ttls{});
  EXPECT_EQ(Count(), 1);

  Append("");
  EXPECT_EQ(Renewals(), Ttls{0});
  Advance(config.election_timeout + milliseconds(4999));
  EXPECT_EQ(Count(), 1);
  Advance(milliseconds(1));
  EXPECT_EQ(Count(), 0);
}

TEST_F(ApplierLeaseTest, RestartedLeaderWaitsForItsBarrier) {
  Start();
  Lead();
  Grant(1, 5);
  Advance(seconds(5), /*commit=*/false);
  const pb::InternalRaftRequest expiry = PassBarrier();
  Crash();
  Start();
  KeepAlive(1);
  Append(log[log.size() - 1].payload);  // The dead applier's barrier proves nothing.
  EXPECT_EQ(Renewals(), Ttls{});
  Append(expiry.SerializeAsString());
  EXPECT_EQ(TakeProposals().size(), 1);  // Lost, so it is proposed again.
  Advance(seconds(1));
  EXPECT_EQ(Renewals(), Ttls{0});
}

TEST_F(ApplierLeaseTest, ExpiredLeaseCannotBeRenewedAndALostExpiryIsRepeated) {
  Start();
  Lead();
  Grant(1, 5);
  Advance(seconds(5), /*commit=*/false);
  const pb::InternalRaftRequest lost = PassBarrier();
  KeepAlive(1);
  EXPECT_EQ(Renewals(), Ttls{});
  Advance(seconds(1));
  EXPECT_EQ(Renewals(), Ttls{0});

  Grant(1, 5);
  Append(lost.SerializeAsString());
  EXPECT_EQ(Count(), 1) << "a late expiry took a new lease with the same id";
}

TEST_F(ApplierLeaseTest, RenewalsThatWaitedOutAStallComeFirst) {
  Start();
  Lead();
  Grant(1, 5);
  Grant(2, 5);
  host.now += seconds(30);
  Turn();
  KeepAlive(1);
  CommitProposals();
  EXPECT_EQ(Renewals(), Ttls{5});
  EXPECT_EQ(TimeToLive(1).ttl(), 5);
  EXPECT_EQ(TimeToLive(2).ttl(), -1);
}

TEST_F(ApplierLeaseTest, DeposedLeaderNeitherExpiresNorRenews) {
  Start();
  Lead();
  Grant(1, 5);
  host.now += seconds(30);
  Turn();
  const uint64_t old_term = term;
  const auto proposals = Take<ipc::Propose>(raft);
  ASSERT_EQ(proposals.size(), 1);
  EXPECT_EQ(proposals[0].header.term, old_term);
  SetRole(term + 1, kOtherId);
  Append(proposals[0].payload);
  Call("lease_keep_alive { ID: 1 }", old_term);
  Advance(seconds(60), /*commit=*/false);
  EXPECT_EQ(Renewals(), Ttls{});
  EXPECT_TRUE(Take<ipc::Propose>(raft).empty());
}

TEST_F(ApplierLeaseTest, LosingRaftEndsLeadership) {
  Start();
  Lead();
  Grant(1, 5);
  applier->OnDetach(kRaft);
  Turn();
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

TEST_F(ApplierLeaseTest, ManyExpireInFewEntries) {
  Start();
  Lead();
  for (int id = 1; id <= 5000; ++id) {
    pb::InternalRaftRequest request;
    request.mutable_lease_grant()->set_id(id);
    request.mutable_lease_grant()->set_ttl(5);
    Submit(request, kOtherId);
    Put(std::to_string(id), "", id);
  }
  const size_t entries = log.size();
  Advance(seconds(5));
  EXPECT_EQ(Count(), 0);
  EXPECT_EQ(Status().header().revision(), 10'001);
  EXPECT_LT(log.size() - entries, 30);
}

TEST_F(ApplierLeaseTest, CheckpointOutlivesTheLeaderAndARenewalClearsIt) {
  config.lease_checkpoint = true;
  config.lease_checkpoint_interval = seconds(10);
  Start();
  Lead();
  Grant(1, 100);
  Advance(seconds(35));
  Stop();
  Start();
  Lead();
  EXPECT_EQ(TimeToLive(1).ttl(), 71);

  KeepAlive(1);
  EXPECT_EQ(Renewals(), Ttls{}) << "confirmed while the next leader would still cut it short";
  CommitProposals();
  EXPECT_EQ(Renewals(), Ttls{100});
  Lead();
  EXPECT_EQ(TimeToLive(1).ttl(), 101);
}

TEST_F(ApplierLeaseTest, CheckpointOfAnEarlierLeaseWithTheSameIdIsIgnored) {
  config.lease_checkpoint = true;
  config.lease_checkpoint_interval = seconds(10);
  Start();
  Lead();
  Grant(1, 12);
  Advance(seconds(10), /*commit=*/false);
  const pb::InternalRaftRequest checkpoint = TakeProposals().at(0);
  ASSERT_TRUE(checkpoint.has_lease_checkpoint());
  ASSERT_OK(Write("lease_revoke { ID: 1 }").status);
  Grant(1, 600);
  Append(checkpoint.SerializeAsString());
  Lead();  // Before this leader could propose anything more.
  EXPECT_GE(TimeToLive(1).ttl(), 600);
}

TEST_F(ApplierLeaseTest, RenewalWaitsForACheckpointThatIsOnItsWay) {
  config.lease_checkpoint = true;
  config.lease_checkpoint_interval = seconds(10);
  Start();
  Lead();
  Grant(1, 100);
  Advance(seconds(10), /*commit=*/false);
  KeepAlive(1);
  EXPECT_EQ(Renewals(), Ttls{});
  CommitProposals();
  EXPECT_EQ(Renewals(), Ttls{100});
  Lead();
  EXPECT_EQ(TimeToLive(1).ttl(), 101);
}

}  // namespace
}  // namespace bulkhead::applier
