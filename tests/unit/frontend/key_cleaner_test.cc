#include <gmock/gmock.h>

#include "daemons/frontend/services/queue_keys.h"
#include "proto/etcd/lock.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "tests/unit/frontend/services_rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

class KeyRemoval : public testing::Test, protected ServicesRig {
 protected:
  // So few watchers allow only the minimum of waiters.
  KeyRemoval() : ServicesRig({.max_watchers = 100}) {}

  RecordingCall& Lock() {
    v3lockpb::LockRequest request;
    request.set_name("n");
    request.set_lease(1);
    return Start("/v3lockpb.Lock/Lock", request);
  }

  // Returns the id of the put, which has been sent.
  uint64_t LockAndGiveUp() {
    Lock().handler.reset();
    const uint64_t id = Last<ipc::Propose>(raft).View().As<ipc::Propose>().request;
    raft.sent.clear();
    return id;
  }

  static std::string Joined(int64_t revision, bool created) {
    pb::TxnResponse response;
    response.mutable_header()->set_revision(revision);
    response.set_succeeded(created);
    return response.SerializeAsString();
  }

  // The answer to a look at the head of the queue and at the key of lease 1.
  static std::string Queue(int64_t head_lease, int64_t head_revision, int64_t own_revision) {
    pb::TxnResponse response;
    for (const auto& [lease, revision] :
         {std::pair(head_lease, head_revision), {1, own_revision}}) {
      mvccpb::KeyValue& key = *response.add_responses()->mutable_response_range()->add_kvs();
      key.set_key(QueueKey("n", lease));
      key.set_create_revision(revision);
      key.set_mod_revision(revision);
    }
    return response.SerializeAsString();
  }

  pb::TxnRequest AwaitRemoval() {
    while (raft.sent.empty() || raft.sent.back().type != ipc::Type::kPropose) Turn();
    pb::InternalRaftRequest entry;
    EXPECT_TRUE(entry.ParseFromString(raft.sent.back().payload));
    EXPECT_TRUE(entry.caller().is_member());
    EXPECT_EQ(entry.txn().success(0).request_delete_range().key(), "n/1");
    return entry.txn();
  }

  void AwaitDone() {
    while (key_cleaner.size() > 0) Turn();
  }

  void SkipResults() { Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .epoch = 1}); }
};

TEST_F(KeyRemoval, FollowsALatePutAndOutlastsARefusal) {
  Receive(kApplier, ipc::Result{.request = LockAndGiveUp()}, Joined(7, /*created=*/true));
  EXPECT_EQ(AwaitRemoval().compare(0).mod_revision(), 7);
  const uint64_t shed = raft.sent.back().View().As<ipc::Propose>().request;
  raft.sent.clear();
  Receive(kRaft, ipc::Result{.request = shed, .kind = ipc::Result::kError},
          errors::kTooManyRequests.text);
  EXPECT_EQ(AwaitRemoval().compare(0).mod_revision(), 7);
  Answer<ipc::Propose>(raft, {});
  AwaitDone();
}

TEST_F(KeyRemoval, TakesAResultThatTheCallHadYetToSee) {
  RecordingCall& call = Lock();
  const uint64_t put = Last<ipc::Propose>(raft).View().As<ipc::Propose>().request;
  raft.sent.clear();
  Receive(kApplier, ipc::Result{.request = put}, Joined(7, /*created=*/true));
  call.handler.reset();
  EXPECT_EQ(AwaitRemoval().compare(0).mod_revision(), 7);
}

TEST_F(KeyRemoval, LeavesTheKeyOfAnEarlierCall) {
  Receive(kApplier, ipc::Result{.request = LockAndGiveUp()}, Joined(7, /*created=*/false));
  AwaitDone();
  EXPECT_TRUE(raft.sent.empty());
}

TEST_F(KeyRemoval, NeverSendsALostPutAgain) {
  LockAndGiveUp();
  Lead(2, 3);
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2});
  AwaitDone();
  EXPECT_TRUE(raft.sent.empty());
}

TEST_F(KeyRemoval, WithoutTheResultRemovesAKeyThatWaits) {
  LockAndGiveUp();
  SkipResults();
  while (raft.sent.empty()) Turn();
  Answer<ipc::LinearRead>(raft, Queue(/*head_lease=*/2, 5, 7));
  const pb::TxnRequest removal = AwaitRemoval();
  ASSERT_EQ(removal.compare_size(), 2);
  EXPECT_EQ(removal.compare(0).key(), "n/2");
  EXPECT_EQ(removal.compare(0).create_revision(), 5);
  EXPECT_EQ(removal.compare(1).mod_revision(), 7);
}

TEST_F(KeyRemoval, WithoutTheResultLeavesAKeyThatMayBeHeld) {
  LockAndGiveUp();
  SkipResults();
  while (raft.sent.empty()) Turn();
  Answer<ipc::LinearRead>(raft, Queue(/*head_lease=*/1, 7, 7));
  Lead(2, 3);
  Receive(kApplier, ipc::StoreStatus{.applied_term = 2, .epoch = 1});
  AwaitDone();
  EXPECT_EQ(raft.sent.size(), 1);
}

TEST_F(KeyRemoval, RefusesNewWaitersRatherThanForgetOne) {
  for (size_t i = 0; i < waiters.max; ++i) LockAndGiveUp();
  const RecordingCall& refused = Lock();
  ASSERT_TRUE(refused.outcome);
  EXPECT_TRUE(absl::IsUnavailable(*refused.outcome));
  EXPECT_EQ(key_cleaner.size(), waiters.max);
}

}  // namespace
}  // namespace bulkhead::frontend
