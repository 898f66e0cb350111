#include "daemons/frontend/request/divergence.h"

#include <algorithm>
#include <array>

#include "shared/api/divergence_errors.h"

namespace bulkhead::frontend {
namespace {

constexpr auto kServed = std::to_array<std::string_view>({
    "/etcdserverpb.Maintenance/Status",
    "/etcdserverpb.Maintenance/Hash",
    "/etcdserverpb.Maintenance/HashKV",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/List",
    "/grpc.health.v1.Health/Watch",
});

// etcd's Go client takes these for writes, and does not repeat them after UNAVAILABLE.
constexpr auto kWrites = std::to_array<std::string_view>({
    "/etcdserverpb.KV/Put",
    "/etcdserverpb.KV/DeleteRange",
    "/etcdserverpb.KV/Txn",
    "/etcdserverpb.KV/Compact",
    "/etcdserverpb.Cluster/MemberAdd",
    "/etcdserverpb.Cluster/MemberRemove",
    "/etcdserverpb.Cluster/MemberUpdate",
    "/etcdserverpb.Cluster/MemberPromote",
    "/etcdserverpb.Auth/Authenticate",
    "/etcdserverpb.Auth/AuthStatus",
    "/etcdserverpb.Auth/AuthEnable",
    "/etcdserverpb.Auth/AuthDisable",
    "/etcdserverpb.Auth/UserAdd",
    "/etcdserverpb.Auth/UserDelete",
    "/etcdserverpb.Auth/UserChangePassword",
    "/etcdserverpb.Auth/UserGrantRole",
    "/etcdserverpb.Auth/UserRevokeRole",
    "/etcdserverpb.Auth/RoleAdd",
    "/etcdserverpb.Auth/RoleDelete",
    "/etcdserverpb.Auth/RoleGrantPermission",
    "/etcdserverpb.Auth/RoleRevokePermission",
    "/v3lockpb.Lock/Lock",
    "/v3lockpb.Lock/Unlock",
    "/v3electionpb.Election/Campaign",
    "/v3electionpb.Election/Proclaim",
    "/v3electionpb.Election/Resign",
});

}  // namespace

absl::Status RefusalWhileDiverged(std::string_view path) {
  if (std::ranges::find(kServed, path) != kServed.end()) return absl::OkStatus();
  const bool is_write = std::ranges::find(kWrites, path) != kWrites.end();
  return is_write ? errors::kDivergedWrite : errors::kDiverged;
}

}  // namespace bulkhead::frontend
