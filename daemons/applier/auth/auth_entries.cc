#include "daemons/applier/auth/auth_entries.h"

#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;

bool NeedsRoot(const Entry& entry, const std::string& user, const AuthStore& auth) {
  if (entry.has_auth_user_get()) return entry.auth_user_get().name() != user;
  if (entry.has_auth_role_get()) return !auth.HasRole(user, entry.auth_role_get().role());
  return !entry.has_login() && !entry.has_token_expiry() && !entry.has_authenticate() &&
         !entry.has_auth_status();
}

absl::Status GetUser(const AuthStore& auth, const std::string& name, std::string& response) {
  const auto found = auth.users().find(name);
  if (found == auth.users().end()) return errors::kUserNotFound;
  for (const std::string& role : found->second.roles()) {
    wire::AppendBytes(response, pb::AuthUserGetResponse::kRolesFieldNumber, role);
  }
  return absl::OkStatus();
}

absl::Status GetRole(const AuthStore& auth, const std::string& name, std::string& response) {
  const auto found = auth.roles().find(name);
  if (found == auth.roles().end()) return errors::kRoleNotFound;
  pb::AuthRoleGetResponse answer;
  if (name == kRoot) {
    authpb::Permission& everything = *answer.add_perm();
    everything.set_permtype(authpb::Permission::READWRITE);
    everything.set_range_end(std::string(1, '\0'));
  } else {
    *answer.mutable_perm() = found->second.keypermission();
  }
  CHECK(answer.AppendToString(&response));
  return absl::OkStatus();
}

template <typename T>
void List(const AuthStore::ByName<T>& all, uint32_t field, std::string& response) {
  for (const auto& [name, value] : all) wire::AppendBytes(response, field, name);
}

absl::Status Login(AuthStore& auth, const logpb::Login& request, uint64_t index,
                   std::string& response) {
  RETURN_IF_ERROR(auth.Login(request, index));
  wire::AppendNumber(response, ipcpb::LoggedIn::kIndexFieldNumber, index);
  wire::AppendNumber(response, ipcpb::LoggedIn::kAuthRevisionFieldNumber, auth.revision());
  return absl::OkStatus();
}

}  // namespace

bool IsAuthEntry(uint64_t kind) {
  const auto within = [kind](uint64_t first, uint64_t last) {
    return kind >= first && kind <= last;
  };
  return kind == Entry::kAuthEnableFieldNumber || kind == Entry::kLoginFieldNumber ||
         kind == Entry::kTokenExpiryFieldNumber ||
         within(Entry::kAuthDisableFieldNumber, Entry::kAuthStatusFieldNumber) ||
         within(Entry::kAuthUserAddFieldNumber, Entry::kAuthRoleListFieldNumber) ||
         within(Entry::kAuthRoleAddFieldNumber, Entry::kAuthRoleRevokePermissionFieldNumber);
}

absl::Status AnswerAuthRead(const Entry& entry, const Access* access, const AuthStore& auth,
                            std::string& response) {
  if (access != nullptr && NeedsRoot(entry, access->user(), auth))
    RETURN_IF_ERROR(access->CheckRoot());
  if (entry.has_auth_user_get()) return GetUser(auth, entry.auth_user_get().name(), response);
  if (entry.has_auth_role_get()) return GetRole(auth, entry.auth_role_get().role(), response);
  if (entry.has_auth_status()) AppendAuthStatus(auth, response);
  if (entry.has_auth_user_list())
    List(auth.users(), pb::AuthUserListResponse::kUsersFieldNumber, response);
  if (entry.has_auth_role_list())
    List(auth.roles(), pb::AuthRoleListResponse::kRolesFieldNumber, response);
  return absl::OkStatus();
}

absl::Status ApplyAuthEntry(const Entry& entry, const EntrySource& source, const Access* access,
                            AuthStore& auth, std::string& response) {
  // The logs of etcd and of release 0.1.0 hold reads too.
  RETURN_IF_ERROR(AnswerAuthRead(entry, access, auth, response));

  if (entry.has_login()) return Login(auth, entry.login(), source.index, response);
  if (entry.has_auth_enable()) return auth.Enable();
  if (entry.has_auth_user_add()) return auth.AddUser(entry.auth_user_add(), source);
  if (entry.has_auth_user_delete()) return auth.DeleteUser(entry.auth_user_delete().name());
  if (entry.has_auth_user_change_password())
    return auth.ChangePassword(entry.auth_user_change_password(), source);
  if (entry.has_auth_user_grant_role())
    return auth.GrantRole(entry.auth_user_grant_role().user(), entry.auth_user_grant_role().role());
  if (entry.has_auth_user_revoke_role()) {
    return auth.RevokeRole(entry.auth_user_revoke_role().name(),
                           entry.auth_user_revoke_role().role());
  }
  if (entry.has_auth_role_add()) return auth.AddRole(entry.auth_role_add().name());
  if (entry.has_auth_role_delete()) return auth.DeleteRole(entry.auth_role_delete().role());
  if (entry.has_auth_role_grant_permission())
    return auth.GrantPermission(entry.auth_role_grant_permission(), source.dialect);
  if (entry.has_auth_role_revoke_permission())
    return auth.RevokePermission(entry.auth_role_revoke_permission());

  if (entry.has_auth_disable()) auth.Disable();
  for (const uint64_t expired : entry.token_expiry().indexes()) auth.tokens().Revoke(expired);
  // etcd's `authenticate` issues nothing here. Its token would not outlive a restart of etcd
  // either, and the entry does not say which password was checked.
  return absl::OkStatus();
}

void AppendAuthStatus(const AuthStore& auth, std::string& response) {
  wire::AppendNumber(response, pb::AuthStatusResponse::kEnabledFieldNumber, auth.enabled() ? 1 : 0);
  wire::AppendNumber(response, pb::AuthStatusResponse::kAuthRevisionFieldNumber, auth.revision());
}

}  // namespace bulkhead::applier
