#include "daemons/applier/auth/auth_store.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"
#include "shared/auth/password.h"
#include "shared/base/status.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using authpb::Permission;

const metrics::StateGauge revision_gauge("etcd_debugging_auth_revision",
                                         "How many times users and roles have changed, from 1.");

std::string NamedKey(MetaTag tag, const std::string& name) { return MetaKey(tag) + name; }

template <typename T>
T* Lookup(AuthStore::ByName<T>& all, std::string_view name) {
  const auto found = all.find(name);
  return found == all.end() ? nullptr : &found->second;
}

template <typename T>
void LoadNamed(const Store& store, MetaTag tag, AuthStore::ByName<T>& all) {
  all.clear();
  store.ForEachMeta(MetaKey(tag), [&](std::string_view name, std::string_view value) {
    T& row = all[std::string(name)];
    return ParseMessage(value, row) && row.name() == name;
  });
}

// Returns whether it removed any.
template <typename Field, typename Predicate>
bool RemoveIf(Field& field, Predicate predicate) {
  const int before = field.size();
  field.erase(std::remove_if(field.begin(), field.end(), predicate), field.end());
  return field.size() != before;
}

bool RemoveRole(authpb::User& user, const std::string& role) {
  return RemoveIf(*user.mutable_roles(), [&](const std::string& held) { return held == role; });
}

// Only etcd 3.4 logs plain passwords, so only a log taken over from it makes this slow. The cost
// and the salt come from the entry alone, so that every member stores the same hash.
template <typename Request>
absl::StatusOr<std::string> HashFrom(const Request& request, const EntrySource& source) {
  std::string encoded = request.hashedpassword();
  if (encoded.empty() && (!request.password().empty() || source.dialect.hashes_empty_password())) {
    return auth::HashPassword(request.password(), auth::kDefaultCost,
                              absl::StrCat(source.index, " ", request.name()));
  }
  if (source.dialect.is_live()) {
    // Go's decoder passes over line ends, and over none of what else Abseil's allows.
    std::erase_if(encoded, [](char c) { return c == '\r' || c == '\n'; });
    if (encoded.find_first_of(std::string(" \t\v\f.\0", 6)) != std::string::npos)
      return errors::kNoPasswordUser.status();
  }
  std::string hash;
  if (encoded.size() % 4 != 0 || !absl::Base64Unescape(encoded, &hash))
    return errors::kNoPasswordUser.status();
  return hash;
}

uint64_t HashOf(const authpb::User& user) {
  uint64_t hash = HashBytes(user.options().no_password() ? 1 : 0, user.name());
  for (const std::string& role : user.roles()) hash = HashBytes(hash, role);
  return hash;
}

uint64_t HashOf(const authpb::Role& role) {
  uint64_t sum = 0;  // etcd leaves the order of permissions with one key undefined.
  for (const Permission& permission : role.keypermission()) {
    sum += HashBytes(HashBytes(permission.permtype(), permission.key()), permission.range_end());
  }
  return HashBytes(sum, role.name());
}

}  // namespace

void AuthStore::Load() {
  state_.Clear();
  store_.ForEachMeta(MetaKey(MetaTag::kAuth), [&](std::string_view, std::string_view value) {
    return ParseMessage(value, state_);
  });
  state_.set_revision(std::max<uint64_t>(state_.revision(), 1));
  revision_gauge.Set(static_cast<double>(revision()));
  LoadNamed(store_, MetaTag::kUser, users_);
  LoadNamed(store_, MetaTag::kRole, roles_);
  rights_.clear();
  tokens_.Load();
  password_ages_.OnLoaded(revision());
}

const AuthStore::Rights* AuthStore::RightsOf(std::string_view user) {
  if (const Rights* known = Lookup(rights_, user)) return known;
  const authpb::User* found = Lookup(users_, user);
  if (found == nullptr) return nullptr;
  std::vector<KeyRange> read;
  std::vector<KeyRange> write;
  for (const std::string& name : found->roles()) {
    const authpb::Role* role = Lookup(roles_, name);
    if (role == nullptr) continue;
    for (const Permission& permission : role->keypermission()) {
      const KeyRange range = KeyRange::Of(permission.key(), permission.range_end());
      const Permission::Type type = permission.permtype();
      if (type == Permission::READ || type == Permission::READWRITE) read.push_back(range);
      if (type == Permission::WRITE || type == Permission::READWRITE) write.push_back(range);
    }
  }
  Rights& rights = rights_[found->name()];
  rights = {HasRole(user, kRoot), RangeSet(std::move(read)), RangeSet(std::move(write))};
  return &rights;
}

bool AuthStore::HasRole(std::string_view user, std::string_view role) const {
  const auto found = users_.find(user);
  if (found == users_.end()) return false;
  const auto& held = found->second.roles();
  return std::find(held.begin(), held.end(), role) != held.end();
}

absl::StatusOr<std::string> AuthStore::PasswordOf(std::string_view user) const {
  if (!enabled()) return errors::kAuthNotEnabled.status();
  const auto found = users_.find(user);
  if (found == users_.end()) return errors::kAuthFailed.status();
  if (found->second.options().no_password()) return errors::kNoPasswordUser.status();
  return found->second.password();
}

uint64_t AuthStore::Hash() const {
  uint64_t hash = 0;
  for (const auto& [name, user] : users_) hash = HashNumbers(hash, {HashOf(user)});
  for (const auto& [name, role] : roles_) hash = HashNumbers(hash, {HashOf(role)});
  return hash;
}

absl::Status AuthStore::Enable() {
  if (enabled()) return absl::OkStatus();
  if (!users_.contains(kRoot)) return errors::kNoRootUser;
  if (!HasRole(kRoot, kRoot)) return errors::kNoRootRole;
  state_.set_enabled(true);
  SaveState();
  return absl::OkStatus();
}

void AuthStore::Disable() {
  if (!enabled()) return;
  state_.set_enabled(false);
  tokens_.RevokeAll();
  NextRevision().IgnoreError();
}

absl::Status AuthStore::Login(const logpb::Login& request, uint64_t index) {
  RETURN_IF_ERROR(PasswordOf(request.user()).status());
  if (!request.token_digest().empty()) tokens_.Issue(index, request.user(), request.token_digest());
  return absl::OkStatus();
}

absl::Status AuthStore::AddUser(const pb::AuthUserAddRequest& request, const EntrySource& source) {
  if (request.name().empty()) return errors::kUserEmpty;
  if (users_.contains(request.name())) return errors::kUserExists;
  authpb::User user;
  user.set_name(request.name());
  user.mutable_options()->set_no_password(request.options().no_password());
  if (!user.options().no_password()) {
    absl::StatusOr<std::string> hash = HashFrom(request, source);
    RETURN_IF_ERROR(hash.status());
    user.set_password(*std::move(hash));
  }
  Save(user);
  users_.emplace(request.name(), std::move(user));
  password_ages_.OnSet(request.name(), revision() + 1);
  return NextRevision();
}

absl::Status AuthStore::DeleteUser(const std::string& name) {
  if (enabled() && name == kRoot) return errors::kInvalidAuthManagement;
  if (users_.erase(name) == 0) return errors::kUserNotFound;
  store_.DeleteMeta(NamedKey(MetaTag::kUser, name));
  tokens_.RevokeUser(name);
  password_ages_.OnDeleted(name);
  return NextRevision();
}

absl::Status AuthStore::ChangePassword(const pb::AuthUserChangePasswordRequest& request,
                                       const EntrySource& source) {
  authpb::User* user = Lookup(users_, request.name());
  if (user == nullptr) return errors::kUserNotFound;
  if (!user->options().no_password()) {
    absl::StatusOr<std::string> hash = HashFrom(request, source);
    RETURN_IF_ERROR(hash.status());
    user->set_password(*std::move(hash));
  }
  Save(*user);
  tokens_.RevokeUser(request.name());
  password_ages_.OnSet(request.name(), revision() + 1);
  return NextRevision();
}

absl::Status AuthStore::GrantRole(const std::string& user, const std::string& role) {
  authpb::User* found = Lookup(users_, user);
  if (found == nullptr) return errors::kUserNotFound;
  if (role != kRoot && !roles_.contains(role)) return errors::kRoleNotFound;
  if (HasRole(user, role)) return absl::OkStatus();
  found->add_roles(role);
  std::sort(found->mutable_roles()->begin(), found->mutable_roles()->end());
  Save(*found);
  return NextRevision();
}

absl::Status AuthStore::RevokeRole(const std::string& user, const std::string& role) {
  if (enabled() && user == kRoot && role == kRoot) return errors::kInvalidAuthManagement;
  authpb::User* found = Lookup(users_, user);
  if (found == nullptr) return errors::kUserNotFound;
  if (!RemoveRole(*found, role)) return errors::kRoleNotGranted;
  Save(*found);
  return NextRevision();
}

absl::Status AuthStore::AddRole(const std::string& name) {
  if (name.empty()) return errors::kRoleEmpty;
  if (roles_.contains(name)) return errors::kRoleExists;
  authpb::Role& role = roles_[name];
  role.set_name(name);
  Save(role);
  return NextRevision();
}

absl::Status AuthStore::DeleteRole(const std::string& name) {
  if (enabled() && name == kRoot) return errors::kInvalidAuthManagement;
  if (roles_.erase(name) == 0) return errors::kRoleNotFound;
  store_.DeleteMeta(NamedKey(MetaTag::kRole, name));
  for (auto& [user_name, user] : users_) {
    if (RemoveRole(user, name)) Save(user);
  }
  return NextRevision();
}

absl::Status AuthStore::GrantPermission(const pb::AuthRoleGrantPermissionRequest& request,
                                        const Dialect& dialect) {
  if (!request.has_perm()) return errors::kPermissionNotGiven;
  Permission granted = request.perm();
  granted.DiscardUnknownFields();
  const bool is_empty =
      granted.key().empty() || KeyRange::Of(granted.key(), granted.range_end()).empty();
  if (is_empty && dialect.refuses_empty_permission()) return errors::kInvalidAuthManagement;
  authpb::Role* role = Lookup(roles_, request.name());
  if (role == nullptr) return errors::kRoleNotFound;
  auto& permissions = *role->mutable_keypermission();
  bool replaced = false;
  for (Permission& held : permissions) {
    if (held.key() != granted.key()) continue;
    if (held.range_end() == granted.range_end()) {
      held.set_permtype(granted.permtype());
      replaced = true;
    }
    if (!dialect.compares_every_permission()) break;
  }
  if (!replaced) {
    permissions.Add(std::move(granted));
    for (int i = permissions.size() - 1; i > 0 && permissions[i].key() < permissions[i - 1].key();
         --i) {
      permissions.SwapElements(i, i - 1);
    }
  }
  Save(*role);
  return NextRevision();
}

absl::Status AuthStore::RevokePermission(const pb::AuthRoleRevokePermissionRequest& request) {
  authpb::Role* role = Lookup(roles_, request.role());
  if (role == nullptr) return errors::kRoleNotFound;
  const auto named = [&](const Permission& held) {
    return held.key() == request.key() && held.range_end() == request.range_end();
  };
  if (!RemoveIf(*role->mutable_keypermission(), named)) return errors::kPermissionNotGranted;
  Save(*role);
  return NextRevision();
}

void AuthStore::Save(const authpb::User& user) {
  store_.PutMeta(NamedKey(MetaTag::kUser, user.name()), user.SerializeAsString());
  store_.ChangeDigest().Fold({HashOf(user)});
}

void AuthStore::Save(const authpb::Role& role) {
  store_.PutMeta(NamedKey(MetaTag::kRole, role.name()), role.SerializeAsString());
  store_.ChangeDigest().Fold({HashOf(role)});
}

void AuthStore::SaveState() { store_.PutMeta(MetaKey(MetaTag::kAuth), state_.SerializeAsString()); }

absl::Status AuthStore::NextRevision() {
  rights_.clear();
  state_.set_revision(state_.revision() + 1);
  revision_gauge.Set(static_cast<double>(revision()));
  SaveState();
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
