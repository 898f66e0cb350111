// The results of entries, transactions, alarms, members and the status.

#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/text.h"
#include "tests/unit/applier/applier_fixture.h"

namespace bulkhead::applier {
namespace {

TEST_F(ApplierTest, AnswersOnlyItsOwnMembersEntries) {
  Start();
  Put("theirs", "1");
  EXPECT_EQ(OneLine(Write(R"(put { key: "ours" })").As<pb::PutResponse>()),
            "header { cluster_id: 11 member_id: 22 revision: 3 raft_term: 1 }");
  EXPECT_TRUE(answers.empty());
  EXPECT_TRUE(Take<ipc::Events>(api).empty());
  EXPECT_EQ(host.wake_at, TimePoint::max());
}

TEST_F(ApplierTest, LargeTxnResultFollowsWordThatItWasApplied) {
  Start();
  Fill(300, 10'000);
  const Answer answer = Write("txn { success { request_txn { success { request_delete_range { " +
                              kAll + R"( prev_kv: true } } } }
      success { request_put { key: "new" } } success { request_range { )" +
                              kAll + " } } }");
  EXPECT_TRUE(answer.applied);
  EXPECT_EQ(answer.parts, 3);
  const auto response = answer.As<pb::TxnResponse>();
  EXPECT_EQ(
      response.responses(0).response_txn().responses(0).response_delete_range().prev_kvs_size(),
      300);
  EXPECT_EQ(response.responses(2).response_range().kvs(0).key(), "new");
}

TEST_F(ApplierTest, AppliesTheDeepestTxnThatAFrontEndAccepts) {
  Start();
  pb::InternalRaftRequest request;
  pb::TxnRequest* txn = request.mutable_txn();
  for (int depth = 2; depth < kRequestDepthMax; depth += 2) {
    txn = txn->add_success()->mutable_request_txn();
  }
  txn->add_success()->mutable_request_put()->set_key("deep");
  pb::TxnResponse response;
  ASSERT_TRUE(ParseMessage(Await(Submit(request)).bytes, response));
  EXPECT_EQ(response.header().revision(), 2);
  EXPECT_EQ(Count(), 1);
}

TEST_F(ApplierTest, TxnOfVeryManyRangeDeletesFindsItsOwnPuts) {
  constexpr int kKeys = 40'000;
  Start();
  pb::InternalRaftRequest request;
  pb::TxnRequest& txn = *request.mutable_txn();
  for (int i = 0; i < kKeys; ++i) {
    txn.add_success()->mutable_request_put()->set_key(std::to_string(kKeys + i));
  }
  for (int i = 0; i < kKeys; i += 2) {
    pb::DeleteRangeRequest& range = *txn.add_success()->mutable_request_delete_range();
    range.set_key(std::to_string(kKeys + i));
    range.set_range_end(std::to_string(kKeys + i + 1));
  }
  Submit(request, kOtherId);
  Turn();
  EXPECT_EQ(Count(), kKeys / 2);
}

TEST_F(ApplierTest, AlarmsRefuseWritesAndSurviveARestart) {
  Start();
  Put("a", "1");
  Write("alarm { action: ACTIVATE memberID: 5 alarm: NOSPACE }");
  EXPECT_TRUE(Take<ipc::StoreStatus>(api).back().header.no_space_alarm);
  Stop();
  Start();
  EXPECT_TRUE(Take<ipc::StoreStatus>(api).front().header.no_space_alarm);
  EXPECT_EQ(Status().errors(0), "memberID:5 alarm:NOSPACE");
  for (const char* text :
       {R"(put { key: "a" })", "lease_grant { ID: 1 TTL: 5 }",
        R"(txn { failure { request_txn { success { request_put { key: "a" } } } } })"}) {
    EXPECT_EQ(Write(text).status, errors::kNoSpace.status()) << text;
  }
  EXPECT_OK(Write(R"(txn { success { request_delete_range { key: "a" } } })").status);
  EXPECT_OK(Write("compaction { revision: 2 }").status);

  Write("alarm { action: ACTIVATE memberID: 6 alarm: CORRUPT }");
  for (const char* text :
       {R"(put { key: "a" })", R"(delete_range { key: "a" })", "txn {}",
        "compaction { revision: 3 }", "lease_grant { ID: 1 TTL: 5 }", "lease_revoke { ID: 1 }"}) {
    EXPECT_EQ(Write(text).status, errors::kCorrupt.status()) << text;
  }
  const auto affected = [&](const std::string& fields) {
    return Write("alarm { " + fields + " }").As<pb::AlarmResponse>().alarms_size();
  };
  EXPECT_EQ(affected(""), 2);
  EXPECT_EQ(affected("alarm: CORRUPT"), 1);
  EXPECT_EQ(affected("action: ACTIVATE memberID: 6"), 0);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 6 alarm: NOSPACE"), 0);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 6 alarm: CORRUPT"), 1);
  EXPECT_EQ(affected("action: DEACTIVATE memberID: 5 alarm: NOSPACE"), 1);
  EXPECT_OK(Write(R"(put { key: "a" })").status);
}

TEST_F(ApplierTest, KeepsMembersAndWhatTheyPublish) {
  Start();
  const auto change = [&](const std::string& text) {
    return Await(Submit(FromText<logpb::MembershipChange>(text)));
  };
  const std::string first = R"(members { id: 1 peer_urls: "p1" initial_name: "one" })";
  change("result { " + first + " }");
  const auto added = change("kind: ADD member_id: 2 result { " + first +
                            R"(members { id: 2 peer_urls: "p2" is_learner: true } })")
                         .As<pb::MemberAddResponse>();
  EXPECT_EQ(added.header().revision(), 0);
  EXPECT_EQ(OneLine(added.member()), R"(ID: 2 peerURLs: "p2" isLearner: true)");
  EXPECT_EQ(added.members(0).name(), "one");
  EXPECT_EQ(Write(R"(cluster_member_attr_set {
      member_ID: 2 member_attributes { name: "two" client_urls: "c2" } })")
                .bytes,
            "");
  change("kind: PROMOTE member_id: 2 result { " + first + R"(members { id: 2 peer_urls: "p2" } })");
  Stop();
  Start();
  EXPECT_EQ(OneLine(Read("member_list {}").As<pb::MemberListResponse>().members(1)),
            R"(ID: 2 name: "two" peerURLs: "p2" clientURLs: "c2")");
  EXPECT_EQ(change("kind: REMOVE member_id: 2 result { " + first + " removed_ids: 2 }")
                .As<pb::MemberRemoveResponse>()
                .members_size(),
            1);
}

TEST_F(ApplierTest, StatusIsComplete) {
  Start();
  Append("");
  SetRole(3, 0);
  EXPECT_EQ(OneLine(Status()),
            "header { cluster_id: 11 member_id: 22 revision: 1 raft_term: 3 } version: \"3.7.4\" "
            "dbSize: 4096 raftIndex: 1 raftTerm: 3 raftAppliedIndex: 1 "
            "errors: \"etcdserver: no leader\" dbSizeInUse: 4096 storageVersion: \"3.7.0\" "
            "dbSizeQuota: 2147483648 downgradeInfo { }");
}

TEST_F(ApplierTest, BadQueryGetsAnErrorAndChangesNothing) {
  Start();
  Deliver(kApi, ipc::LocalQuery{900}, "\x0a\x7f");
  EXPECT_TRUE(absl::IsInternal(Await(900).status));
  EXPECT_TRUE(absl::IsUnimplemented(Read("lease_keep_alive {}").status));
  EXPECT_FALSE(Read(R"(txn { success { request_put { key: "a" } } })").status.ok());
  EXPECT_EQ(Count(), 0);
}

}  // namespace
}  // namespace bulkhead::applier
