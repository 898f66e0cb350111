#include "daemons/frontend/request/requirements.h"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "daemons/frontend/request/auth_gate.h"
#include "daemons/frontend/request/local_call.h"
#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"

namespace bulkhead::frontend {
namespace {

using ipcpb::Authorize;
using State = AuthCheck::State;

enum class Need : uint8_t {
  kNothing,
  // Rights to the keys that the request names or reaches through a lease. Only the applier can
  // tell, as it reads or writes them: see its Access.
  kKeys,
  // Whatever the calls need that it makes in the caller's name.
  kInnerCalls,
  // A user, which the handler leaves to the log: see Unary::ProposeAsUser.
  kUserInLog,
  // The same, and root or to be the user or hold the role that is asked about.
  kRootOrSelf,

  // The rest are checked before the handler is made: see RuleFor.
  kWatchedKeys,
  kUserForStatus,
  kUserForMemberList,
  kUserToRead,
  kRootToRead,
  kRootToDefragment,
  kRoot,
  kRootUnlessGet,
};

struct Requirement {
  std::string_view path;
  Need need;
};

constexpr auto kRequirements = std::to_array<Requirement>({
    {"/etcdserverpb.KV/Range", Need::kKeys},
    {"/etcdserverpb.KV/RangeStream", Need::kKeys},
    {"/etcdserverpb.KV/Put", Need::kKeys},
    {"/etcdserverpb.KV/DeleteRange", Need::kKeys},
    {"/etcdserverpb.KV/Txn", Need::kKeys},
    {"/etcdserverpb.KV/Compact", Need::kRoot},
    {"/etcdserverpb.Watch/Watch", Need::kWatchedKeys},

    {"/etcdserverpb.Lease/LeaseGrant", Need::kUserInLog},
    {"/etcdserverpb.Lease/LeaseRevoke", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseKeepAlive", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseTimeToLive", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseLeases", Need::kUserToRead},

    {"/etcdserverpb.Cluster/MemberAdd", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberRemove", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberUpdate", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberPromote", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberList", Need::kUserForMemberList},

    {"/etcdserverpb.Maintenance/Alarm", Need::kRootUnlessGet},
    {"/etcdserverpb.Maintenance/Status", Need::kUserForStatus},
    {"/etcdserverpb.Maintenance/Defragment", Need::kRootToDefragment},
    {"/etcdserverpb.Maintenance/Hash", Need::kRootToRead},
    {"/etcdserverpb.Maintenance/HashKV", Need::kRootToRead},
    {"/etcdserverpb.Maintenance/Snapshot", Need::kRootToRead},
    {"/etcdserverpb.Maintenance/MoveLeader", Need::kRoot},
    {"/etcdserverpb.Maintenance/Downgrade", Need::kRoot},

    {"/etcdserverpb.Auth/Authenticate", Need::kNothing},
    {"/etcdserverpb.Auth/AuthStatus", Need::kNothing},
    {"/etcdserverpb.Auth/AuthEnable", Need::kRoot},
    {"/etcdserverpb.Auth/AuthDisable", Need::kRoot},
    {"/etcdserverpb.Auth/UserAdd", Need::kRoot},
    {"/etcdserverpb.Auth/UserGet", Need::kRootOrSelf},
    {"/etcdserverpb.Auth/UserList", Need::kRoot},
    {"/etcdserverpb.Auth/UserDelete", Need::kRoot},
    {"/etcdserverpb.Auth/UserChangePassword", Need::kRoot},
    {"/etcdserverpb.Auth/UserGrantRole", Need::kRoot},
    {"/etcdserverpb.Auth/UserRevokeRole", Need::kRoot},
    {"/etcdserverpb.Auth/RoleAdd", Need::kRoot},
    {"/etcdserverpb.Auth/RoleGet", Need::kRootOrSelf},
    {"/etcdserverpb.Auth/RoleList", Need::kRoot},
    {"/etcdserverpb.Auth/RoleDelete", Need::kRoot},
    {"/etcdserverpb.Auth/RoleGrantPermission", Need::kRoot},
    {"/etcdserverpb.Auth/RoleRevokePermission", Need::kRoot},

    {"/v3lockpb.Lock/Lock", Need::kInnerCalls},
    {"/v3lockpb.Lock/Unlock", Need::kInnerCalls},
    {"/v3electionpb.Election/Campaign", Need::kInnerCalls},
    {"/v3electionpb.Election/Proclaim", Need::kInnerCalls},
    {"/v3electionpb.Election/Leader", Need::kInnerCalls},
    {"/v3electionpb.Election/Observe", Need::kInnerCalls},
    {"/v3electionpb.Election/Resign", Need::kInnerCalls},

    {"/grpc.health.v1.Health/Check", Need::kNothing},
    {"/grpc.health.v1.Health/List", Need::kNothing},
    {"/grpc.health.v1.Health/Watch", Need::kNothing},
});

template <Authorize::Need kNeed, State kState, bool kAtLeader = false>
AuthCheck Always(std::string_view /*request*/) {
  return {kNeed, kState, kAtLeader};
}

// The stream checks each watcher itself. A member that then lags cancels a watcher when it applies
// the revocation, so one round for the whole stream is enough.
AuthCheck ForWatch(std::string_view /*request*/) { return {.state = State::kCurrentOrLastKnown}; }

// A serializable list, like any serializable read, is judged by the state that it shows.
AuthCheck ForMemberList(std::string_view request) {
  etcdserverpb::MemberListRequest list;
  const bool serializable = ParseMessage(request, list) && !list.linearizable();
  return {Authorize::IDENTITY, serializable ? State::kLastKnown : State::kCurrent};
}

AuthCheck ForAlarm(std::string_view request) {
  etcdserverpb::AlarmRequest alarm;
  const bool is_get =
      ParseMessage(request, alarm) && alarm.action() == etcdserverpb::AlarmRequest::GET;
  return {is_get ? Authorize::IDENTITY : Authorize::ROOT, State::kCurrent};
}

// Null if the handler and the applier do all the checking.
AuthGate::Rule RuleFor(Need need) {
  switch (need) {
    case Need::kWatchedKeys:
      return ForWatch;
    case Need::kUserForStatus:
      // It must answer on a member that is in trouble, and tells no more than /metrics does.
      return Always<Authorize::IDENTITY, State::kLastKnown>;
    case Need::kUserForMemberList:
      return ForMemberList;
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
  const auto* const found = std::ranges::find(kRequirements, path, &Requirement::path);
  if (found == kRequirements.end()) {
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

}  // namespace bulkhead::frontend
