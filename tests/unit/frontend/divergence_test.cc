#include <gmock/gmock.h>

#include "proto/etcd/health.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/lock.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/divergence_errors.h"
#include "tests/unit/frontend/services_rig.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Health = grpc::health::v1::HealthCheckResponse;

class Divergence : public testing::Test, protected ServicesRig {
 protected:
  Divergence() {
    put.set_key("k");
    range.set_key("k");
    range.set_serializable(true);
  }

  void SetDiverged(bool diverged) {
    Receive(kApplier, ipc::StoreStatus{.applied_term = 1, .diverged = diverged});
    Settle();
  }

  static Health::ServingStatus LastHealth(const RecordingCall& call) {
    Health response;
    EXPECT_TRUE(response.ParseFromString(call.messages.back()));
    return response.status();
  }

  pb::PutRequest put;
  pb::RangeRequest range;
};

TEST_F(Divergence, EndsWhatIsUnderWay) {
  pb::WatchRequest create;
  create.mutable_create_request()->set_key("k");
  v3lockpb::LockRequest lock_request;
  lock_request.set_lease(1);
  const RecordingCall& sent = Start("/etcdserverpb.KV/Put", put);
  const RecordingCall& read = Start("/etcdserverpb.KV/Range", range);
  const RecordingCall& watch = Start("/etcdserverpb.Watch/Watch", create);
  const RecordingCall& lock = Start("/v3lockpb.Lock/Lock", lock_request);
  const RecordingCall& renewals =
      Start("/etcdserverpb.Lease/LeaseKeepAlive", pb::LeaseKeepAliveRequest());
  Lead(1, 0);
  const RecordingCall& unsent = Start("/etcdserverpb.KV/Put", put);

  SetDiverged(true);
  for (const RecordingCall* call : {&sent, &read, &watch, &lock, &renewals})
    EXPECT_EQ(call->outcome, errors::kDiverged.status());
  EXPECT_EQ(unsent.outcome, errors::kDivergedWrite.status());
}

TEST_F(Divergence, IsRecognisedByTheMembersStateAndNotByAnErrorsText) {
  v3lockpb::LockRequest request;
  request.set_lease(1);
  const RecordingCall& lock = Start("/v3lockpb.Lock/Lock", request);
  Receive(kApplier, ipc::Result{.request = requests.last_request(), .kind = ipc::Result::kError},
          errors::kDiverged.text);
  Settle();
  EXPECT_EQ(lock.outcome, absl::UnknownError(errors::kDiverged.text));
}

TEST_F(Divergence, RefusesNewCallsUntilItIsCleared) {
  SetDiverged(true);
  applier.sent.clear();
  EXPECT_EQ(Start("/etcdserverpb.KV/Put", put).outcome, errors::kDivergedWrite.status());
  EXPECT_EQ(Start("/etcdserverpb.KV/Range", range).outcome, errors::kDiverged.status());
  EXPECT_EQ(Start("/etcdserverpb.Watch/Watch", pb::WatchRequest()).outcome,
            errors::kDiverged.status());
  EXPECT_EQ(Start("/etcdserverpb.Maintenance/Snapshot", pb::SnapshotRequest()).outcome,
            errors::kDiverged.status());
  EXPECT_TRUE(raft.sent.empty());
  EXPECT_TRUE(applier.sent.empty());

  SetDiverged(false);
  const RecordingCall& read = Start("/etcdserverpb.KV/Range", range);
  Answer<ipc::LocalQuery>(applier, {});
  EXPECT_EQ(read.outcome, absl::OkStatus());
}

TEST_F(Divergence, StatusStillAnswersAndHealthFails) {
  const RecordingCall& watch =
      Start("/grpc.health.v1.Health/Watch", grpc::health::v1::HealthCheckRequest());
  SetDiverged(true);
  EXPECT_EQ(LastHealth(watch), Health::NOT_SERVING);
  EXPECT_EQ(
      LastHealth(Start("/grpc.health.v1.Health/Check", grpc::health::v1::HealthCheckRequest())),
      Health::NOT_SERVING);
  const RecordingCall& status = Start("/etcdserverpb.Maintenance/Status", pb::StatusRequest());
  Answer<ipc::LocalQuery>(applier, {});
  EXPECT_EQ(status.outcome, absl::OkStatus());
  SetDiverged(false);
  EXPECT_EQ(LastHealth(watch), Health::SERVING);
}

}  // namespace
}  // namespace bulkhead::frontend
