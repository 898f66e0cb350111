#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "daemons/frontend/backend/requests.h"
#include "shared/base/range_set.h"

namespace bulkhead::frontend {

class WatchStream;

struct OlderStream {
  bool operator()(const WatchStream* a, const WatchStream* b) const;
};
// Oldest first. An order by address would differ between two runs of one simulated seed.
using WatchStreams = std::set<WatchStream*, OlderStream>;

// What each user with a watch stream may read. The applier reports a change ahead of every later
// event, so watchers that have lost their right are cancelled in time. Only the watchers of a user
// who has lost something are looked at.
class WatchRights {
 public:
  explicit WatchRights(Backend& backend) : backend_(backend) {}

  // `user` is empty for a caller who names none. The rights are known from the next sync on.
  void Join(const std::string& user, WatchStream& stream);
  void Leave(const std::string& user, WatchStream& stream);
  // For a user who has joined.
  bool MayRead(const std::string& user, std::string_view key, std::string_view range_end) const;

  void OnNewApplier();
  void OnReadRights(const ipc::ReadRights& header, std::string_view payload);

 private:
  struct User {
    std::optional<RangeSet> readable;  // Nothing until this applier has said.
    std::string password_digest;
    WatchStreams streams;
  };

  void Follow(const std::string& user, bool follow);

  Backend& backend_;
  std::map<std::string, User> users_;
};

}  // namespace bulkhead::frontend
