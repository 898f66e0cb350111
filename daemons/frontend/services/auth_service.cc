#include <absl/strings/escaping.h>

#include <memory>
#include <string>
#include <utility>

#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/login.h"
#include "daemons/frontend/services/password_workers.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/unforeseeable.h"
#include "shared/auth/password.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;

constexpr std::string_view kService = "/etcdserverpb.Auth/";

bool NeedsHash(const pb::AuthUserAddRequest& request) { return !request.options().no_password(); }
bool NeedsHash(const pb::AuthUserChangePasswordRequest& request) {
  return !request.password().empty();
}

// Proposes a request with the hash of its password in place of the password.
template <typename Message>
class PasswordCall : public net::CallHandler {
 public:
  PasswordCall(const CallContext& context, PasswordWorkers& workers, net::Call& call,
               uint32_t field)
      : workers_(workers),
        call_(call),
        propose_(
            [field](Unary& unary, std::string_view bytes) { return unary.Propose(field, bytes); }),
        unary_(context, call, propose_),
        kept_(call.account()) {}

  void OnMessage(std::string_view message) override {
    if (const absl::Status status = Start(message); !status.ok()) call_.Finish(status);
  }

 private:
  absl::Status Start(std::string_view message) {
    RETURN_IF_ERROR(ParseRequest(message, request_));
    RETURN_IF_ERROR(kept_.Set(message.size()));
    request_.DiscardUnknownFields();
    const bool needs_hash = NeedsHash(request_);
    std::string password = std::exchange(*request_.mutable_password(), {});
    if (!needs_hash) {
      unary_.OnMessage(request_.SerializeAsString());
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(auth::ValidatePassword(password));
    return workers_.Start(
        ticket_, call_.account(),
        [password = std::move(password), cost = unary_.context().config.bcrypt_cost] {
          return auth::HashPassword(password, cost);
        },
        [this](const std::string& hash) {
          request_.set_hashedpassword(absl::Base64Escape(hash));
          unary_.OnMessage(request_.SerializeAsString());
        });
  }

  PasswordWorkers& workers_;
  net::Call& call_;
  const Unary::Step propose_;
  Unary unary_;
  Message request_;
  RequestCharge kept_;
  PasswordWorkers::Ticket ticket_;
};

template <typename Message>
void AddWithPassword(Methods& methods, const std::shared_ptr<PasswordWorkers>& workers,
                     const std::string& name, uint32_t field) {
  methods.Add(std::string(kService) + name,
              [&context = methods.context(), workers, field](net::Call& call) {
                return std::make_unique<PasswordCall<Message>>(context, *workers, call, field);
              });
}

template <typename Message>
void AddLogged(Methods& methods, const std::string& name, uint32_t field) {
  AddRelay<Message>(methods, std::string(kService) + name, Route::kPropose, field);
}

absl::Status ReadAuth(Unary& unary, uint32_t field, std::string_view bytes) {
  std::string request;
  wire::AppendBytes(request, field, bytes);
  return unary.Ask(Route::kLinearRead, ipcpb::Query::kAuthReadFieldNumber, request);
}

// etcd puts these in its log. A linearizable read shows the same, and costs no sync.
template <typename Message>
void AddRead(Methods& methods, const std::string& name, uint32_t field) {
  AddUnary<Message>(methods, std::string(kService) + name,
                    [field](Unary& unary, const Message& /*request*/, std::string_view bytes) {
                      return ReadAuth(unary, field, bytes);
                    });
}

absl::Status GrantPermission(Unary& unary, const pb::AuthRoleGrantPermissionRequest& request,
                             std::string_view bytes) {
  constexpr uint32_t kField = Entry::kAuthRoleGrantPermissionFieldNumber;
  if (unary.context().member.role().etcd_minor == 0 || request.perm().key().empty())
    return unary.Propose(kField, bytes);
  const auto kept = std::make_shared<RequestCharge>(unary.call().account());
  RETURN_IF_ERROR(kept->Set(bytes.size()));
  unary.Then([request, kept](Unary& self, std::string_view answer) {
    pb::AuthRoleGetResponse role;
    RETURN_IF_ERROR(ParseRequest(answer, role));
    if (!DependsOnEtcdsSorting(role.perm(), request.perm()))
      return self.Propose(kField, request.SerializeAsString());
    return absl::FailedPreconditionError(
        "bulkhead: etcd might keep the wider permission too; revoke that first, or run "
        "`bulkheadctl migration finish`");
  });
  pb::AuthRoleGetRequest get;
  get.set_role(request.name());
  return ReadAuth(unary, Entry::kAuthRoleGetFieldNumber, get.SerializeAsString());
}

}  // namespace

void AddAuthService(Methods& methods) {
  const auto workers = std::make_shared<PasswordWorkers>(methods.context().loop);
  methods.Add(std::string(kService) + "Authenticate",
              [&context = methods.context(), workers](net::Call& call) {
                return std::make_unique<Login>(context.member, context.requests,
                                               context.callers.scheme(), *workers, call);
              });
  AddWithPassword<pb::AuthUserAddRequest>(methods, workers, "UserAdd",
                                          Entry::kAuthUserAddFieldNumber);
  AddWithPassword<pb::AuthUserChangePasswordRequest>(methods, workers, "UserChangePassword",
                                                     Entry::kAuthUserChangePasswordFieldNumber);
  AddRelay<pb::AuthStatusRequest>(methods, std::string(kService) + "AuthStatus", Route::kLinearRead,
                                  ipcpb::Query::kAuthStatusFieldNumber);

  AddLogged<pb::AuthEnableRequest>(methods, "AuthEnable", Entry::kAuthEnableFieldNumber);
  AddLogged<pb::AuthDisableRequest>(methods, "AuthDisable", Entry::kAuthDisableFieldNumber);
  AddRead<pb::AuthUserGetRequest>(methods, "UserGet", Entry::kAuthUserGetFieldNumber);
  AddRead<pb::AuthUserListRequest>(methods, "UserList", Entry::kAuthUserListFieldNumber);
  AddLogged<pb::AuthUserDeleteRequest>(methods, "UserDelete", Entry::kAuthUserDeleteFieldNumber);
  AddLogged<pb::AuthUserGrantRoleRequest>(methods, "UserGrantRole",
                                          Entry::kAuthUserGrantRoleFieldNumber);
  AddLogged<pb::AuthUserRevokeRoleRequest>(methods, "UserRevokeRole",
                                           Entry::kAuthUserRevokeRoleFieldNumber);
  AddLogged<pb::AuthRoleAddRequest>(methods, "RoleAdd", Entry::kAuthRoleAddFieldNumber);
  AddRead<pb::AuthRoleGetRequest>(methods, "RoleGet", Entry::kAuthRoleGetFieldNumber);
  AddRead<pb::AuthRoleListRequest>(methods, "RoleList", Entry::kAuthRoleListFieldNumber);
  AddLogged<pb::AuthRoleDeleteRequest>(methods, "RoleDelete", Entry::kAuthRoleDeleteFieldNumber);
  AddUnary<pb::AuthRoleGrantPermissionRequest>(
      methods, std::string(kService) + "RoleGrantPermission", GrantPermission);
  AddLogged<pb::AuthRoleRevokePermissionRequest>(methods, "RoleRevokePermission",
                                                 Entry::kAuthRoleRevokePermissionFieldNumber);
}

}  // namespace bulkhead::frontend
