#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/bulkhead/operations.pb.h"
#include "shared/usage/grouping.h"
#include "shared/usage/usage_table.h"

namespace bulkhead::frontend {
namespace {

namespace ops = operationspb;
using ipcpb::Query;

constexpr uint32_t kLoadMillisecondsMax = 600'000;

absl::Status DiskUsage(Unary& unary, const ops::UsageRequest& request, std::string_view bytes) {
  RETURN_IF_ERROR(usage::Validate(request));
  return unary.Ask(Route::kLocalQuery, Query::kDiskUsageFieldNumber, bytes);
}

absl::Status MeasureLoad(Unary& unary, const ops::LoadRequest& request, std::string_view bytes) {
  RETURN_IF_ERROR(usage::Validate(request.grouping()));
  if (request.milliseconds() > kLoadMillisecondsMax)
    return absl::InvalidArgumentError("bulkhead: the load is measured for ten minutes at most");
  return unary.Ask(Route::kLocalQuery, Query::kLoadFieldNumber, bytes);
}

absl::Status FinishMigration(Unary& unary, const ops::PositionRequest& /*request*/,
                             std::string_view /*bytes*/) {
  ipcpb::Admin::ChangeMembership change;
  change.set_kind(logpb::MembershipChange::LEAVE_ETCD_MODE);
  return unary.Ask(Route::kMembership, ipcpb::Admin::kChangeMembershipFieldNumber,
                   change.SerializeAsString());
}

}  // namespace

void AddOperationsService(Methods& methods) {
  const std::string service = "/operationspb.Operations/";
  AddUnary<ops::UsageRequest>(methods, service + "DiskUsage", DiskUsage, OnLearner::kServe);
  AddUnary<ops::LoadRequest>(methods, service + "Load", MeasureLoad, OnLearner::kServe);
  AddRelay<ops::PositionRequest>(methods, service + "Position", Route::kLinearRead,
                                 Query::kPositionFieldNumber);
  AddRelay<ops::PositionRequest>(methods, service + "ReadStore", Route::kLinearRead,
                                 Query::kReadStoreFieldNumber);
  AddUnary<ops::PositionRequest>(methods, service + "FinishMigration", FinishMigration);
  AddRelay<ops::ReadLogRequest>(methods, service + "ReadLog", Route::kAdmin,
                                ipcpb::Admin::kReadLogFieldNumber);
}

}  // namespace bulkhead::frontend
