#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "daemons/applier/auth/password_ages.h"
#include "daemons/applier/auth/tokens.h"
#include "daemons/applier/etcd/dialect.h"
#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/auth.pb.h"
#include "shared/base/range_set.h"

namespace bulkhead::applier {

inline constexpr std::string_view kRoot = "root";  // A user and a role.

// The log entry that asks for a change.
struct EntrySource {
  uint64_t index = 0;
  Dialect dialect;
};

// Users, roles and tokens: replicated state, all of which is also in memory. It checks no
// permissions; Access does. A change that fails has changed nothing.
class AuthStore {
 public:
  template <typename T>
  using ByName = std::map<std::string, T, std::less<>>;

  // What a user's roles add up to.
  struct Rights {
    bool is_root = false;
    RangeSet read;
    RangeSet write;
  };

  explicit AuthStore(Store& store) : store_(store), tokens_(store) {}

  void Load();

  bool enabled() const { return state_.enabled(); }
  uint64_t revision() const { return state_.revision(); }
  const ByName<authpb::User>& users() const { return users_; }
  const ByName<authpb::Role>& roles() const { return roles_; }
  Tokens& tokens() { return tokens_; }
  const PasswordAges& password_ages() const { return password_ages_; }
  // Null for an unknown user. Lasts until the next change.
  const Rights* RightsOf(std::string_view user);
  bool HasRole(std::string_view user, std::string_view role) const;
  // The hash that a login must match.
  absl::StatusOr<std::string> PasswordOf(std::string_view user) const;
  // Of the users and roles, without the passwords' hashes.
  uint64_t Hash() const;

  absl::Status Enable();
  void Disable();
  // Issues the token of the entry `index`. It ignores the password hash in the request, because
  // members may hold different hashes of one password.
  absl::Status Login(const logpb::Login& request, uint64_t index);
  absl::Status AddUser(const etcdserverpb::AuthUserAddRequest& request, const EntrySource& source);
  absl::Status DeleteUser(const std::string& name);
  absl::Status ChangePassword(const etcdserverpb::AuthUserChangePasswordRequest& request,
                              const EntrySource& source);
  absl::Status GrantRole(const std::string& user, const std::string& role);
  absl::Status RevokeRole(const std::string& user, const std::string& role);
  absl::Status AddRole(const std::string& name);
  absl::Status DeleteRole(const std::string& name);
  absl::Status GrantPermission(const etcdserverpb::AuthRoleGrantPermissionRequest& request,
                               const Dialect& dialect);
  absl::Status RevokePermission(const etcdserverpb::AuthRoleRevokePermissionRequest& request);

 private:
  void Save(const authpb::User& user);
  void Save(const authpb::Role& role);
  void SaveState();
  // Ends every change of users or roles. Always OK.
  absl::Status NextRevision();

  Store& store_;
  Tokens tokens_;
  PasswordAges password_ages_;
  logpb::AuthState state_;
  ByName<authpb::User> users_;
  ByName<authpb::Role> roles_;
  ByName<Rights> rights_;  // Worked out on demand, and dropped by every change and load.
};

}  // namespace bulkhead::applier
