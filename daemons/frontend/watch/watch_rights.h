#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/watch/watch_sink.h"
#include "shared/base/range_set.h"
#include "shared/ipc/messages.h"

namespace bulkhead::frontend {

// What each user with a watch stream may read. The applier reports a change ahead of every later
// event, so watchers that have lost their right are cancelled in time. Only the watchers of a user
// who has lost something are looked at.
class WatchRights {
 public:
  explicit WatchRights(const Links& links) : links_(links) {}

  // `user` is empty for a caller who names none. The rights are known from the next sync on.
  void Join(const std::string& user, WatchSink& stream);
  void Leave(const std::string& user, WatchSink& stream);
  // For a user who has joined.
  bool MayRead(const std::string& user, std::string_view key, std::string_view range_end) const;

  void OnNewApplier();
  void OnReadRights(const ipc::ReadRights& header, std::string_view payload);

 private:
  struct User {
    std::optional<RangeSet> readable;  // Empty until the current applier has reported it.
    std::string password_digest;
    WatchSinks streams;
  };

  void Follow(const std::string& user, bool follow);

  const Links& links_;
  std::map<std::string, User> users_;
};

}  // namespace bulkhead::frontend
