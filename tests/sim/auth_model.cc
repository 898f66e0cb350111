#include "tests/sim/auth_model.h"

#include <algorithm>
#include <iterator>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/auth_errors.h"

namespace bulkhead::sim {

absl::Status AuthModel::Apply(const etcdserverpb::InternalRaftRequest& request, uint64_t index) {
  absl::Status status = Change(request);
  const Admitted now{.nobody = !enabled_, .guest = !enabled_ || IsRoot(kGuest)};
  const Admitted& before = admitted_since_.rbegin()->second;
  if (now.nobody != before.nobody || now.guest != before.guest) admitted_since_[index] = now;
  return status;
}

absl::Status AuthModel::Change(const etcdserverpb::InternalRaftRequest& request) {
  if (request.has_auth_user_add() &&
      !is_root_.emplace(request.auth_user_add().name(), false).second)
    return errors::kUserExists;
  if (request.has_auth_user_delete() && is_root_.erase(request.auth_user_delete().name()) == 0)
    return errors::kUserNotFound;
  if (request.has_auth_user_grant_role()) {
    const std::string& user = request.auth_user_grant_role().user();
    if (!Exists(user)) return errors::kUserNotFound;
    is_root_[user] = true;
  }
  if (request.has_auth_user_revoke_role()) {
    const std::string& user = request.auth_user_revoke_role().name();
    if (!Exists(user)) return errors::kUserNotFound;
    if (!IsRoot(user)) return errors::kRoleNotGranted;
    is_root_[user] = false;
  }
  if (request.has_auth_enable()) {
    if (!Exists("root")) return errors::kNoRootUser;
    if (!IsRoot("root")) return errors::kNoRootRole;
    enabled_ = true;
  }
  if (request.has_auth_disable()) enabled_ = false;
  return absl::OkStatus();
}

bool AuthModel::WasLetIn(bool as_guest, uint64_t first, uint64_t last) const {
  return std::any_of(std::prev(admitted_since_.upper_bound(first)),
                     admitted_since_.upper_bound(std::max(first, last)), [&](const auto& each) {
                       return as_guest ? each.second.guest : each.second.nobody;
                     });
}

}  // namespace bulkhead::sim
