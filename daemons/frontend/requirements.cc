#include "daemons/frontend/requirements.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "daemons/frontend/callers.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"

namespace bulkhead::frontend {
namespace {

enum class Need : uint8_t {
  kNothing,
  // Rights to the keys that the request names or reaches through a lease. Only the applier can
  // tell, as it reads or writes them: see its Access.
  kKeys,
  // Whatever the calls need that it makes in the caller's name.
  kInnerCalls,
  // The rest are checked before the handler is made.
  kIdentity,
  // Root, or to be the user or hold the role that is asked about, which the applier checks.
  kRootOrSelf,
  kRoot,
  // Root, after a ReadIndex round. A member that lags must not take auth for off and log these with
  // no caller, for the applier would take the entry for one of the member's own.
  kRootNow,
  kRootNowUnlessGet,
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
    {"/etcdserverpb.KV/Compact", Need::kRootNow},
    {"/etcdserverpb.Watch/Watch", Need::kKeys},

    {"/etcdserverpb.Lease/LeaseGrant", Need::kIdentity},
    {"/etcdserverpb.Lease/LeaseRevoke", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseKeepAlive", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseTimeToLive", Need::kKeys},
    {"/etcdserverpb.Lease/LeaseLeases", Need::kKeys},

    {"/etcdserverpb.Cluster/MemberAdd", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberRemove", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberUpdate", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberPromote", Need::kRoot},
    {"/etcdserverpb.Cluster/MemberList", Need::kIdentity},

    {"/etcdserverpb.Maintenance/Alarm", Need::kRootNowUnlessGet},
    {"/etcdserverpb.Maintenance/Status", Need::kIdentity},
    {"/etcdserverpb.Maintenance/Defragment", Need::kRoot},
    {"/etcdserverpb.Maintenance/Hash", Need::kRoot},
    {"/etcdserverpb.Maintenance/HashKV", Need::kRoot},
    {"/etcdserverpb.Maintenance/Snapshot", Need::kRoot},
    {"/etcdserverpb.Maintenance/MoveLeader", Need::kRoot},
    {"/etcdserverpb.Maintenance/Downgrade", Need::kRootNow},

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

bool NeedsRoot(Need need, std::string_view request) {
  if (need != Need::kRootNowUnlessGet) return need >= Need::kRoot;
  etcdserverpb::AlarmRequest alarm;
  return !ParseMessage(request, alarm) || alarm.action() != etcdserverpb::AlarmRequest::GET;
}

// Holds the one request of a call until the applier has approved of its caller.
class Gate : public net::CallHandler {
 public:
  Gate(Backend& backend, net::Call& call, Need need, const Methods::Factory& factory)
      : backend_(backend),
        call_(call),
        need_(need),
        factory_(factory),
        kept_(call.account()),
        check_(
            backend, [this](const Reply& reply) { OnChecked(reply.status); }, call.account()),
        timer_(backend.loop(), [this] { call_.Finish(errors::kTimeout); }) {
    // Status and the hashes need the check. Any other call is refused at its next step.
    check_.AllowWhileDiverged();
  }

  void OnMessage(std::string_view message) override {
    if (const absl::Status status = kept_.Set(message.size()); !status.ok())
      return call_.Finish(status);
    message_ = message;
    ipcpb::Authorize need;
    const bool root = NeedsRoot(need_, message);
    need.set_need(root ? ipcpb::Authorize::ROOT : ipcpb::Authorize::IDENTITY);
    const Route route = root && need_ >= Need::kRootNow ? Route::kLinearRead : Route::kLocalQuery;
    const absl::Status status = backend_.callers().Authorize(check_, call_, need, route);
    if (!status.ok()) return call_.Finish(status);
    timer_.StartAfter(backend_.config().RequestTimeout());
  }

  void OnRoom() override {
    if (inner_) inner_->OnRoom();
  }

 private:
  void OnChecked(const absl::Status& status) {
    if (!timer_.running()) return;
    timer_.Cancel();
    if (!status.ok()) return call_.Finish(status);
    kept_.Set(0).IgnoreError();
    inner_ = factory_(call_);
    if (inner_) inner_->OnMessage(std::exchange(message_, {}));
  }

  Backend& backend_;
  net::Call& call_;
  const Need need_;
  const Methods::Factory& factory_;
  std::string message_;
  KeptRequest kept_;
  Request check_;
  Timer timer_;
  std::unique_ptr<net::CallHandler> inner_;
};

}  // namespace

Methods::Factory WithRequirement(Backend& backend, std::string_view path,
                                 Methods::Factory factory) {
  const auto* const found = std::ranges::find(kRequirements, path, &Requirement::path);
  if (found == kRequirements.end()) {
    return [](net::Call& call) {
      call.Finish(errors::kPermissionDenied);
      return nullptr;
    };
  }
  if (found->need < Need::kIdentity) return factory;
  return [&backend, need = found->need,
          factory = std::move(factory)](net::Call& call) -> std::unique_ptr<net::CallHandler> {
    // What needs root never goes by our word that auth is off, which may be a moment old.
    if (need < Need::kRoot && !backend.auth_enabled()) return factory(call);
    return std::make_unique<Gate>(backend, call, need, factory);
  };
}

}  // namespace bulkhead::frontend
