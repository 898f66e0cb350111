#include "daemons/applier/link/followed_rights.h"

#include <utility>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/auth/password.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {
namespace {

std::string EncodeRights(AuthStore& auth, const std::string& user) {
  ipcpb::ReadRights message;
  message.set_user(user);
  const AuthStore::Rights* rights = auth.RightsOf(user);
  if (rights != nullptr)
    message.set_password_digest(auth::PasswordDigest(auth.users().at(user).password()));
  if (!auth.enabled() || (rights != nullptr && rights->is_root)) {
    message.add_ranges();  // Every key.
  } else if (rights != nullptr) {
    for (const KeyRange& range : rights->read.ranges()) {
      ipcpb::ReadRights::Range& added = *message.add_ranges();
      added.set_begin(range.begin);
      added.set_end(range.end);
    }
  }
  return message.SerializeAsString();
}

}  // namespace

void FollowedRights::Follow(std::string_view user) { new_users_.emplace(user); }

void FollowedRights::Unfollow(std::string_view user) {
  last_sent_.erase(std::string(user));
  new_users_.erase(std::string(user));
}

void FollowedRights::OnAuthChanged(bool is_gap) {
  gap_ = gap_ || is_gap || changed_;
  changed_ = true;
}

void FollowedRights::Send(AuthStore& auth, ipc::Port& port) {
  if (std::exchange(changed_, false)) {
    const bool gap = std::exchange(gap_, false);
    for (auto& [user, sent] : last_sent_) {
      std::string rights = EncodeRights(auth, user);
      if (rights == sent) continue;
      sent = std::move(rights);
      port.Send(ipc::ReadRights{gap}, {sent});
    }
  }
  for (const std::string& user : std::exchange(new_users_, {})) {
    // The front end may have last heard from an earlier applier.
    port.Send(ipc::ReadRights{.after_gap = 1}, {last_sent_[user] = EncodeRights(auth, user)});
  }
}

}  // namespace bulkhead::applier
