#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/health_service.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "shared/api/unforeseeable.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using ipcpb::Query;

absl::Status Alarm(Unary& unary, const pb::AlarmRequest& request, std::string_view bytes) {
  if (request.action() == pb::AlarmRequest::GET)
    return unary.Ask(Route::kLinearRead, Query::kListAlarmsFieldNumber, bytes);
  if (request.action() != pb::AlarmRequest::ACTIVATE || request.alarm() == pb::NONE ||
      AllowsBothAlarms(unary.context().member.role().etcd_minor))
    return unary.Propose(pb::InternalRaftRequest::kAlarmFieldNumber, bytes);
  pb::AlarmRequest list;
  list.set_alarm(request.alarm() == pb::NOSPACE ? pb::CORRUPT : pb::NOSPACE);
  pb::AlarmRequest kept = request;
  kept.DiscardUnknownFields();
  unary.Then([kept](Unary& self, std::string_view answer) {
    pb::AlarmResponse others;
    RETURN_IF_ERROR(ParseRequest(answer, others));
    if (others.alarms().empty())
      return self.Propose(pb::InternalRaftRequest::kAlarmFieldNumber, kept.SerializeAsString());
    return absl::FailedPreconditionError(
        "bulkhead: a second type of alarm needs `bulkheadctl migration finish` first");
  });
  return unary.Ask(Route::kLinearRead, Query::kListAlarmsFieldNumber, list.SerializeAsString());
}

absl::Status MoveLeader(Unary& unary, const pb::MoveLeaderRequest& request,
                        std::string_view /*bytes*/) {
  const ipc::Role& role = unary.context().member.role();
  if (role.leader != role.member_id) return errors::kNotLeader;
  if (request.targetid() == role.member_id) return unary.Respond(pb::MoveLeaderResponse());
  ipcpb::Admin admin;
  admin.set_move_leader_to(request.targetid());
  // Status is answered by the applier. A linearizable read reaches the applier after the news of
  // the new leader, so waiting for one ensures that the caller's next Status names that leader.
  unary.Then([](Unary& moved, std::string_view /*answer*/) {
    moved.Then([](Unary& self, std::string_view /*status*/) {
      return self.Respond(pb::MoveLeaderResponse());
    });
    return moved.Ask(Route::kLinearRead, Query::kStatusFieldNumber, {});
  });
  return unary.Ask(Route::kAdmin, admin.SerializeAsString());
}

absl::Status Defragment(Unary& unary, HealthService& health) {
  if (unary.context().config.stop_grpc_service_on_defrag) {
    // The step holds the pause until it has run, or until the call is gone.
    unary.Then([pause = health.Pause()](Unary& self, std::string_view /*answer*/) {
      return self.Respond(pb::DefragmentResponse());
    });
  }
  return unary.Ask(Route::kLocalQuery, Query::kDefragmentFieldNumber, {});
}

// Serves a query about this member itself, even while its data differs from the majority's.
template <typename Message>
void AddDiagnosis(Methods& methods, const std::string& path, uint32_t field,
                  OnLearner on_learner = OnLearner::kRefuse) {
  const auto serve = [field](Unary& unary, const Message& /*request*/, std::string_view bytes) {
    unary.AllowWhileDiverged();
    return unary.Ask(Route::kLocalQuery, field, bytes);
  };
  AddUnary<Message>(methods, path, serve, on_learner);
}

}  // namespace

void AddMaintenanceService(Methods& methods, HealthService& health) {
  const std::string service = "/etcdserverpb.Maintenance/";
  AddUnary<pb::AlarmRequest>(methods, service + "Alarm", Alarm);
  AddDiagnosis<pb::StatusRequest>(methods, service + "Status", Query::kStatusFieldNumber,
                                  OnLearner::kServe);
  AddDiagnosis<pb::HashRequest>(methods, service + "Hash", Query::kHashFieldNumber);
  AddDiagnosis<pb::HashKVRequest>(methods, service + "HashKV", Query::kHashKvFieldNumber);
  AddRelay<pb::SnapshotRequest>(methods, service + "Snapshot", Route::kLocalQuery,
                                Query::kSnapshotFieldNumber, OnLearner::kServe);
  AddDowngrade(methods);
  AddUnary<pb::MoveLeaderRequest>(methods, service + "MoveLeader", MoveLeader);
  AddUnary<pb::DefragmentRequest>(
      methods, service + "Defragment",
      [&health](Unary& unary, const pb::DefragmentRequest& /*request*/,
                std::string_view /*bytes*/) { return Defragment(unary, health); });
}

}  // namespace bulkhead::frontend
