#include "daemons/frontend/request/requirements.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "daemons/frontend/request/auth_gate.h"
#include "daemons/frontend/request/local_call.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/parse.h"

namespace bulkhead::frontend {
namespace {

using ipcpb::Authorize;
using State = AuthCheck::State;

enum class Need : uint8_t {
  kNothing,
  // Permission for the keys that the request names, or reaches through a lease. The applier checks
  // that as it reads or writes them: see its class Access.
  kKeys,
  // Nothing itself. The local calls that it makes in the caller's name are each checked.
  kInnerCalls,
  // Any user, checked when the entry is applied: see Unary::ProposeAsUser.
  kUserInLog,
  // These are checked as the applier answers the query: see its class QueryGuard.
  kUserInQuery,
  kRootInQuery,
  // Root, or to be the user asked about, or to hold the role asked about.
  kRootOrSelf,

  // The rest are checked before the handler is made: see RuleFor.
  kWatchedKeys,
  kUserForStatus,
  kUserToRead,
  kRootToRead,
  kRootToDefragment,
  kRoot,
  kRootUnlessGet,
};

// What a new call gets while this member's data differs from the majority's.
enum class WhileDiverged : uint8_t {
  kServe,  // The RPC helps to find the cause.
  kRefuse,
  // etcd's Go client takes the RPC for a write, and would not repeat it after UNAVAILABLE.
  kRefuseWrite,
};
using enum WhileDiverged;

struct Requirement {
  std::string_view path;
  Need need;
  WhileDiverged while_diverged;
};

constexpr auto kRequirements = std::to_array<Requirement>({
    {"/etcdserverpb.KV/Range", Need::kKeys, kRefuse},
    {"/etcdserverpb.KV/RangeStream", Need::kKeys, kRefuse},
    {"/etcdserverpb.KV/Put", Need::kKeys, kRefuseWrite},
    {"/etcdserverpb.KV/DeleteRange", Need::kKeys, kRefuseWrite},
    {"/etcdserverpb.KV/Txn", Need::kKeys, kRefuseWrite},
    {"/etcdserverpb.KV/Compact", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Watch/Watch", Need::kWatchedKeys, kRefuse},

    {"/etcdserverpb.Lease/LeaseGrant", Need::kUserInLog, kRefuse},
    {"/etcdserverpb.Lease/LeaseRevoke", Need::kKeys, kRefuse},
    {"/etcdserverpb.Lease/LeaseKeepAlive", Need::kKeys, kRefuse},
    {"/etcdserverpb.Lease/LeaseTimeToLive", Need::kKeys, kRefuse},
    {"/etcdserverpb.Lease/LeaseLeases", Need::kUserToRead, kRefuse},

    {"/etcdserverpb.Cluster/MemberAdd", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Cluster/MemberRemove", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Cluster/MemberUpdate", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Cluster/MemberPromote", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Cluster/MemberList", Need::kUserInQuery, kRefuse},

    {"/etcdserverpb.Maintenance/Alarm", Need::kRootUnlessGet, kRefuse},
    {"/etcdserverpb.Maintenance/Status", Need::kUserForStatus, kServe},
    {"/etcdserverpb.Maintenance/Defragment", Need::kRootToDefragment, kRefuse},
    {"/etcdserverpb.Maintenance/Hash", Need::kRootToRead, kServe},
    {"/etcdserverpb.Maintenance/HashKV", Need::kRootToRead, kServe},
    {"/etcdserverpb.Maintenance/Snapshot", Need::kRootToRead, kRefuse},
    {"/etcdserverpb.Maintenance/MoveLeader", Need::kRoot, kRefuse},
    {"/etcdserverpb.Maintenance/Downgrade", Need::kRoot, kRefuse},

    {"/etcdserverpb.Auth/Authenticate", Need::kNothing, kRefuseWrite},
    {"/etcdserverpb.Auth/AuthStatus", Need::kNothing, kRefuseWrite},
    {"/etcdserverpb.Auth/AuthEnable", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/AuthDisable", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/UserAdd", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/UserGet", Need::kRootOrSelf, kRefuse},
    {"/etcdserverpb.Auth/UserList", Need::kRootInQuery, kRefuse},
    {"/etcdserverpb.Auth/UserDelete", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/UserChangePassword", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/UserGrantRole", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/UserRevokeRole", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/RoleAdd", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/RoleGet", Need::kRootOrSelf, kRefuse},
    {"/etcdserverpb.Auth/RoleList", Need::kRootInQuery, kRefuse},
    {"/etcdserverpb.Auth/RoleDelete", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/RoleGrantPermission", Need::kRoot, kRefuseWrite},
    {"/etcdserverpb.Auth/RoleRevokePermission", Need::kRoot, kRefuseWrite},

    {"/v3lockpb.Lock/Lock", Need::kInnerCalls, kRefuseWrite},
    {"/v3lockpb.Lock/Unlock", Need::kInnerCalls, kRefuseWrite},
    {"/v3electionpb.Election/Campaign", Need::kInnerCalls, kRefuseWrite},
    {"/v3electionpb.Election/Proclaim", Need::kInnerCalls, kRefuseWrite},
    {"/v3electionpb.Election/Leader", Need::kInnerCalls, kRefuse},
    {"/v3electionpb.Election/Observe", Need::kInnerCalls, kRefuse},
    {"/v3electionpb.Election/Resign", Need::kInnerCalls, kRefuseWrite},

    {"/operationspb.Operations/DiskUsage", Need::kRootToRead, kRefuse},
    {"/operationspb.Operations/Load", Need::kRootToRead, kRefuse},
    {"/operationspb.Operations/Position", Need::kRoot, kRefuse},
    {"/operationspb.Operations/ReadLog", Need::kRoot, kRefuse},
    {"/operationspb.Operations/ReadStore", Need::kRoot, kRefuse},
    {"/operationspb.Operations/FinishMigration", Need::kRoot, kRefuseWrite},

    {"/grpc.health.v1.Health/Check", Need::kNothing, kServe},
    {"/grpc.health.v1.Health/List", Need::kNothing, kServe},
    {"/grpc.health.v1.Health/Watch", Need::kNothing, kServe},
});

// Null for an RPC that the table lacks.
const Requirement* Find(std::string_view path) {
  const auto* const found = std::ranges::find(kRequirements, path, &Requirement::path);
  return found == kRequirements.end() ? nullptr : found;
}

template <Authorize::Need kNeed, State kState, bool kAtLeader = false>
AuthCheck Always(std::string_view /*request*/) {
  return {kNeed, kState, kAtLeader};
}

// The stream checks each watcher itself, so the gate only waits for this member to catch up. Once
// is enough: if the member lags later, it cancels a watcher as it applies the revocation.
AuthCheck ForWatch(std::string_view /*request*/) { return {.state = State::kCurrentOrLastKnown}; }

AuthCheck ForAlarm(std::string_view request) {
  etcdserverpb::AlarmRequest alarm;
  const bool is_get =
      ParseMessage(request, alarm) && alarm.action() == etcdserverpb::AlarmRequest::GET;
  return is_get ? AuthCheck{.state = State::kLeftToQuery} : AuthCheck{Authorize::ROOT};
}

// Null if the handler and the applier do all the checking.
AuthGate::Rule RuleFor(Need need) {
  switch (need) {
    case Need::kWatchedKeys:
      return ForWatch;
    case Need::kUserForStatus:
      // It must answer on a member that is in trouble, and tells no more than /metrics does.
      return Always<Authorize::IDENTITY, State::kLastKnown>;
    case Need::kUserToRead:
      return Always<Authorize::IDENTITY, State::kCurrentOrLastKnown>;
    case Need::kRootToRead:
      return Always<Authorize::ROOT, State::kCurrentOrLastKnown>;
    case Need::kRootToDefragment:
      // A member that waits for a snapshot, or has no quorum, may need the space most.
      return Always<Authorize::ROOT, State::kCurrentOrLastKnown, /*kAtLeader=*/true>;
    case Need::kRoot:
      return Always<Authorize::ROOT, State::kCurrent>;
    case Need::kRootUnlessGet:
      return ForAlarm;
    default:
      return nullptr;
  }
}

bool SkipsAuthGate(Need need, const CallContext& context, const net::Call& call) {
  // A recipe's watch comes straight after a linearizable read by the same caller.
  if (need == Need::kWatchedKeys) return LocalCall::From(call) != nullptr;
  return need == Need::kUserForStatus && !context.member.auth_enabled();
}

}  // namespace

HandlerFactory WithRequirement(const CallContext& context, std::string_view path,
                               HandlerFactory factory) {
  const Requirement* const found = Find(path);
  if (found == nullptr) {
    return [](net::Call& call) {
      call.Finish(errors::kPermissionDenied);
      return nullptr;
    };
  }
  const AuthGate::Rule rule = RuleFor(found->need);
  if (rule == nullptr) return factory;
  return [&context, need = found->need, rule,
          factory = std::move(factory)](net::Call& call) -> std::unique_ptr<net::CallHandler> {
    if (SkipsAuthGate(need, context, call)) return factory(call);
    return std::make_unique<AuthGate>(context, call, rule, factory);
  };
}

absl::Status RefusalWhileDiverged(std::string_view path) {
  const Requirement* const found = Find(path);
  const WhileDiverged rule = found == nullptr ? kRefuse : found->while_diverged;
  if (rule == kServe) return absl::OkStatus();
  return rule == kRefuseWrite ? errors::kDivergedWrite : errors::kDiverged;
}

}  // namespace bulkhead::frontend
