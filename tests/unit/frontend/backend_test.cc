#include <gmock/gmock.h>

#include "daemons/frontend/request/validation.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/txn.h"
#include "tests/support/support.h"
#include "tests/unit/frontend/rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Requests : public testing::Test, protected Rig {
 protected:
  void Start(Route route) {
    ASSERT_OK(request_.Start(route, pb::InternalRaftRequest::kPutFieldNumber, "\x0a\x01k"));
  }

  // The term of each proposal sent since the last call.
  std::vector<uint64_t> Proposed() {
    Turn();
    std::vector<uint64_t> terms;
    for (const auto& sent : std::exchange(raft.sent, {}))
      terms.push_back(sent.View().As<ipc::Propose>().term);
    return terms;
  }

  std::vector<std::string> replies_;
  Request request_{
      requests, [this](const Reply& reply) {
        replies_.push_back(reply.status.ok() ? std::string(reply.bytes) : reply.status.ToString());
      }};
};

TEST_F(Requests, AProposalNamesItsOrigin) {
  Start(Route::kPropose);
  pb::InternalRaftRequest entry;
  ASSERT_TRUE(entry.ParseFromString(raft.sent.at(0).payload));
  EXPECT_EQ(entry.put().key(), "k");
  EXPECT_EQ(entry.origin().member(), 1U);
  EXPECT_EQ(entry.origin().session(), 5U);
  Receive(kApplier, ipc::Result{entry.origin().request()}, "done");
  Receive(kApplier, ipc::Result{entry.origin().request()}, "replayed");
  EXPECT_THAT(replies_, ElementsAre("done"));
}

TEST_F(Requests, AProposalWaitsForALeaderAndForRoom) {
  Lead(2, 0);
  Start(Route::kPropose);
  EXPECT_THAT(Proposed(), IsEmpty());
  raft.backlog = 1;
  Lead(2, 3);
  EXPECT_THAT(Proposed(), IsEmpty());
  raft.backlog = 0;
  EXPECT_THAT(Proposed(), ElementsAre(2));
}

TEST_F(Requests, AProposalIsRepeatedOnlyOnceALaterTermIsApplied) {
  Start(Route::kPropose);
  EXPECT_THAT(Proposed(), ElementsAre(1));
  Lead(2, 3);
  EXPECT_THAT(Proposed(), IsEmpty());
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2});
  EXPECT_THAT(Proposed(), ElementsAre(2));
}

TEST_F(Requests, ALateRefusalOfOneAttemptDoesNotAnswerTheNext) {
  Start(Route::kPropose);
  const uint64_t first = raft.sent.back().View().As<ipc::Propose>().request;
  Lead(2, 3);
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2});
  Turn();
  Receive(kRaft, ipc::Result{.request = first, .kind = ipc::Result::kError, .code = 8}, "refused");
  Receive(kApplier, ipc::Result{raft.sent.back().View().As<ipc::Propose>().request}, "done");
  EXPECT_THAT(replies_, ElementsAre("done"));
}

TEST_F(Requests, AQueryIsRepeatedIfItsAnswerMayHaveBeenSkipped) {
  Start(Route::kLocalQuery);
  applier.sent.clear();
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .epoch = 1});
  Turn();
  ASSERT_EQ(applier.sent.size(), 1U);
  Receive(kApplier, ipc::Result{applier.sent[0].View().As<ipc::LocalQuery>().request}, "done");
  EXPECT_THAT(replies_, ElementsAre("done"));
}

TEST_F(Requests, AProposalIsNotRepeatedAfterASnapshot) {
  Start(Route::kPropose);
  EXPECT_THAT(Proposed(), ElementsAre(1));
  Lead(2, 3);
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2, .epoch = 1});
  EXPECT_THAT(Proposed(), IsEmpty());
}

TEST_F(Requests, AnIdempotentProposalIsRepeatedAfterASnapshot) {
  request_.MarkIdempotent();
  Start(Route::kPropose);
  EXPECT_THAT(Proposed(), ElementsAre(1));
  Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .epoch = 1});
  Turn();
  ASSERT_EQ(raft.sent.size(), 1U);
  Receive(kApplier, ipc::Result{raft.sent[0].View().As<ipc::Propose>().request}, "done");
  EXPECT_THAT(replies_, ElementsAre("done"));
}

TEST_F(Requests, AProposalIsNotRepeatedAfterTheApplierDied) {
  Start(Route::kPropose);
  EXPECT_THAT(Proposed(), ElementsAre(1));
  OnDetach(kApplier);
  StartApplier();
  Lead(2, 3);
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2});
  EXPECT_THAT(Proposed(), IsEmpty());
}

// Clients repeat a write after DEADLINE_EXCEEDED, but not after UNAVAILABLE.
TEST_F(Requests, ATimeoutSaysWhetherTheWriteMayStillHappen) {
  config.election_timeout = std::chrono::milliseconds(-2500);  // A request timeout of zero.
  Start(Route::kPropose);
  while (replies_.empty()) Turn();
  Lead(2, 0);
  Start(Route::kPropose);
  while (replies_.size() < 2) Turn();
  EXPECT_THAT(replies_, ElementsAre(errors::kTimeout.status().ToString(),
                                    errors::kDeadlineExceeded.status().ToString()));
}

TEST_F(Requests, AReadGoesToTheNextApplierWhichMustNotGoBackInTime) {
  Receive(kApplier, ipc::Result{.request = 99, .revision = 42});
  Start(Route::kLocalQuery);
  OnDetach(kApplier);
  StartApplier();
  Turn();
  ASSERT_EQ(applier.sent.size(), 2U);
  EXPECT_EQ(applier.sent[0].View().As<ipc::Hello>().revision_seen, 42);
  EXPECT_EQ(applier.sent[1].type, ipc::Type::kLocalQuery);
}

TEST_F(Requests, AHalfSentAnswerFailsWhenTheApplierDies) {
  Start(Route::kLocalQuery);
  const uint64_t id = applier.sent.back().View().As<ipc::LocalQuery>().request;
  Receive(kApplier, ipc::Result{.request = id, .kind = ipc::Result::kPart, .size = 9}, "half");
  OnDetach(kApplier);
  EXPECT_THAT(replies_, ElementsAre("half", errors::kTimeout.status().ToString()));
}

TEST_F(Requests, ALongScanOutlastsTheTimeoutAndTheApplier) {
  config.election_timeout = std::chrono::milliseconds(-2500);  // A request timeout of zero.
  const auto last_read = [&] { return raft.sent.back().View().As<ipc::LinearRead>().request; };
  Start(Route::kLinearRead);
  Receive(kApplier, ipc::Result{.request = last_read(), .kind = ipc::Result::kUnderWay});
  bool later_one_timed_out = false;
  Request later(requests, [&](const Reply& /*reply*/) { later_one_timed_out = true; });
  ASSERT_OK(later.Start(Route::kLinearRead, ""));
  while (!later_one_timed_out) Turn();

  config.election_timeout = std::chrono::hours(1);
  OnDetach(kApplier);
  StartApplier();
  Turn();
  Receive(kApplier, ipc::Result{last_read()}, "done");
  EXPECT_THAT(replies_, ElementsAre("done"));
}

TEST_F(Requests, AnAbandonedScanIsCancelledBeforeItsFirstPart) {
  Start(Route::kLocalQuery);
  const uint64_t id = applier.sent.back().View().As<ipc::LocalQuery>().request;
  Receive(kApplier, ipc::Result{.request = id, .kind = ipc::Result::kUnderWay});
  request_.Abandon();
  EXPECT_EQ(applier.sent.back().type, ipc::Type::kCancel);
}

TEST_F(Requests, OverloadInvitesARetryOnlyOfAWriteThatIsInNoLog) {
  for (const ipc::Peer& from : {kRaft, kApplier}) {
    Start(Route::kPropose);
    Receive(from,
            ipc::Result{.request = requests.last_request(),
                        .kind = ipc::Result::kError,
                        .code = static_cast<uint32_t>(errors::kTooManyRequests.code)},
            errors::kTooManyRequests.text);
  }
  EXPECT_THAT(replies_,
              ElementsAre(ShedWrite().ToString(), errors::kTooManyRequests.status().ToString()));
}

// Spelt out, because released daemons send exactly these, whatever our constants come to say.
TEST(ReadError, KnowsTheErrorsOfReleasedDaemons) {
  const auto cause = [](uint32_t code, std::string_view text) {
    return ReadError({.kind = ipc::Result::kError, .code = code}, text).cause;
  };
  EXPECT_EQ(cause(2, "etcdserver: too many requests"), Cause::kOverloaded);
  EXPECT_EQ(cause(3, "etcdserver: user name is empty"), Cause::kNoUser);
  EXPECT_EQ(cause(16, "etcdserver: invalid auth token"), Cause::kInvalidToken);
  EXPECT_EQ(cause(3, "etcdserver: revision of auth store is old"), Cause::kStaleAuth);
  EXPECT_EQ(cause(3, "etcdserver: key is not provided"), Cause::kOther);
  EXPECT_EQ(cause(13, "etcdserver: too many requests"), Cause::kOther);
}

TEST_F(Requests, AreRefusedPastTheBound) {
  Lead(2, 0);
  std::deque<Request> many;
  for (size_t i = 0; i < Admission::kRequestsMax; ++i)
    ASSERT_TRUE(many.emplace_back(requests, nullptr).Start(Route::kPropose, "").ok());
  EXPECT_EQ(request_.Start(Route::kPropose, ""), ShedWrite());
  many.pop_back();
  EXPECT_OK(request_.Start(Route::kPropose, ""));
}

void AddPut(pb::RequestOp* op, const char* key) { op->mutable_request_put()->set_key(key); }

void AddDelete(pb::RequestOp* op, const char* key, const std::string& end) {
  op->mutable_request_delete_range()->set_key(key);
  op->mutable_request_delete_range()->set_range_end(end);
}

TEST(Validation, FindsAPutUnderOverlappingDeletes) {
  for (const auto& [key, covered] : {std::pair{"a", false},
                                     {"b", true},
                                     {"f", true},
                                     {"g", false},
                                     {"x", true},
                                     {"x0", false},
                                     {"z", false}}) {
    pb::TxnRequest txn;
    AddPut(txn.add_failure(), key);
    AddDelete(txn.add_failure(), "c", "d");
    AddDelete(txn.add_failure(), "b", "g");
    AddDelete(txn.add_failure(), "e", "f");
    AddDelete(txn.add_failure(), "x", "");
    AddDelete(txn.add_failure(), "y", std::string(1, '\0'));
    EXPECT_EQ(Validate(txn, 128), covered ? errors::kDuplicateKey : absl::OkStatus()) << key;
  }
}

TEST(Validation, FindsADeleteInAnyBranchAtAnyDepth) {
  pb::TxnRequest txn;
  AddPut(txn.add_success(), "a");
  pb::TxnRequest& nested = *txn.add_failure()->mutable_request_txn();
  EXPECT_FALSE(HasOp(txn, etcdserverpb::RequestOp::kRequestDeleteRange));
  AddDelete(nested.add_success(), "b", "");
  EXPECT_TRUE(HasOp(txn, etcdserverpb::RequestOp::kRequestDeleteRange));
}

TEST(Validation, LetsOnlyTheTwoBranchesOfOneTransactionShareAKey) {
  pb::TxnRequest txn;
  pb::TxnRequest& nested = *txn.add_success()->mutable_request_txn();
  AddPut(nested.add_success(), "k");
  AddPut(nested.add_failure(), "k");
  EXPECT_OK(Validate(txn, 128));
  EXPECT_EQ(Validate(txn, 1), errors::kTooManyOps.status());
  AddPut(txn.add_success(), "k");
  EXPECT_EQ(Validate(txn, 128), errors::kDuplicateKey.status());
}

TEST(Validation, TheDeepestRequestAcceptedStillParsesInsideAnEntry) {
  pb::InternalRaftRequest entry;
  pb::TxnRequest* innermost = entry.mutable_txn();
  pb::TxnRequest parsed;
  int depth = 0;
  for (; ParseMessage(entry.txn().SerializeAsString(), parsed, kRequestDepthMax); ++depth) {
    innermost = innermost->add_success()->mutable_request_txn();
  }
  EXPECT_GT(depth, 128);
  pb::InternalRaftRequest copy;
  EXPECT_TRUE(ParseMessage(entry.SerializeAsString(), copy));
}

}  // namespace
}  // namespace bulkhead::frontend
