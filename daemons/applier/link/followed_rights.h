#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "daemons/applier/auth/auth_store.h"
#include "shared/ipc/port.h"

namespace bulkhead::applier {

// Keeps one front end informed of the read permissions of the users who have watchers there. An
// auth change costs a step for each such user, however many watchers they have.
class FollowedRights {
 public:
  void Follow(std::string_view user);
  void Unfollow(std::string_view user);
  // Set `is_gap` if there was more than one change since the last call.
  void OnAuthChanged(bool is_gap);

  // While this is true, the front end must get no event.
  bool is_due() const { return changed_ || !new_users_.empty(); }
  // Sends the rights that the front end does not know yet.
  void Send(AuthStore& auth, ipc::Port& port);

 private:
  std::map<std::string, std::string, std::less<>> last_sent_;  // User -> ipcpb.ReadRights.
  std::set<std::string, std::less<>> new_users_;
  bool changed_ = false;
  bool gap_ = false;
};

}  // namespace bulkhead::applier
