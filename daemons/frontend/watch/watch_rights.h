#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "daemons/frontend/backend/links.h"
#include "daemons/frontend/watch/watch_sink.h"
#include "shared/base/range_set.h"
#include "shared/ipc/messages.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::frontend {

// What each user with a watch stream may read. The applier reports a change ahead of every later
// event, so watchers that have lost their right are cancelled in time. Only the watchers of a user
// who has lost something are looked at.
class WatchRights {
 public:
  // Well under the shortest life of an unused simple token, which is a second. So a token cannot
  // time out while its approval is kept, and the applier still hears that it is in use.
  static constexpr Duration kApprovalLife = std::chrono::milliseconds(250);
  static constexpr size_t kApprovalsMax = 4096;

  // A check of a caller that the applier has yet to answer.
  struct Check {
    std::string caller;  // An encoded logpb.Caller.
    uint64_t applier_session = 0;
    std::optional<uint64_t> generation;  // That applier's, before the check was sent.
    uint64_t follows = 0;                // How many users had been followed by then.
    TimePoint began;
  };

  WatchRights(EventLoop& loop, const Links& links)
      : loop_(loop), links_(links), sweep_timer_(loop, [this] { DropApprovals(); }) {}

  // `user` is empty for a caller who names none. The rights are known from the next sync on.
  void Join(const std::string& user, WatchSink& stream);
  void Leave(const std::string& user, WatchSink& stream);
  // These are for a user who has joined. Once the rights are known, any change to them comes ahead
  // of the events that follow it.
  bool AreKnown(const std::string& user) const { return users_.at(user).readable.has_value(); }
  bool MayRead(const std::string& user, std::string_view key, std::string_view range_end) const;

  Check BeginCheck(std::string caller) const;
  // The applier has approved the check, and named a user who has joined. Returns whether the user's
  // rights are as new as that answer. Otherwise they are so from the next sync on.
  bool NoteApproval(const Check& check, const std::string& user);
  // The user whom the applier would name for this caller now, if that is certain. Otherwise null.
  // MayRead then gives the verdict that the applier would.
  const std::string* FindApproval(const std::string& caller) const;

  void OnNewApplier();
  void OnReadRights(const ipc::ReadRights& header, std::string_view payload);

 private:
  struct User {
    std::optional<RangeSet> readable;  // Empty until the current applier has reported it.
    std::string password_digest;
    WatchSinks streams;
    uint64_t follow_number = 0;
  };

  struct Approval {
    std::string user;
    uint64_t generation = 0;
    TimePoint expiry;
  };

  void Follow(const std::string& user, bool follow);
  void UnfollowIfUnused(const std::string& user);
  void DropApprovals();

  const EventLoop& loop_;
  const Links& links_;
  std::map<std::string, User> users_;
  absl::flat_hash_map<std::string, Approval> approvals_;  // By caller, which holds no secret.
  std::set<std::string> kept_;  // Users who are followed until the next sweep, even with no stream.
  uint64_t follows_ = 0;
  Timer sweep_timer_;
};

}  // namespace bulkhead::frontend
