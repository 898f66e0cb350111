#include "daemons/frontend/watch/watch_rights.h"

#include <utility>
#include <vector>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"

namespace bulkhead::frontend {

void WatchRights::Join(const std::string& user, WatchSink& stream) {
  const auto [joined, is_new] = users_.try_emplace(user);
  joined->second.streams.insert(&stream);
  if (is_new) Follow(user, true);
}

void WatchRights::Leave(const std::string& user, WatchSink& stream) {
  auto& streams = users_.at(user).streams;
  streams.erase(&stream);
  // Nearly every stream begins with no user, so that entry stays.
  if (!streams.empty() || user.empty()) return;
  users_.erase(user);
  Follow(user, false);
}

bool WatchRights::MayRead(const std::string& user, std::string_view key,
                          std::string_view range_end) const {
  const std::optional<RangeSet>& readable = users_.at(user).readable;
  return !readable || readable->Covers(key, range_end);
}

void WatchRights::Follow(const std::string& user, bool follow) {
  if (ipc::Port* applier = links_.applier) applier->Send(ipc::FollowRights{follow}, {user});
}

void WatchRights::OnNewApplier() {
  for (auto& [name, user] : users_) {
    user.readable.reset();
    Follow(name, true);
  }
}

void WatchRights::OnReadRights(const ipc::ReadRights& header, std::string_view payload) {
  ipcpb::ReadRights rights;
  CHECK(ParseMessage(payload, rights));
  const auto found = users_.find(rights.user());
  if (found == users_.end()) return;
  User& user = found->second;

  std::vector<KeyRange> ranges;
  for (const ipcpb::ReadRights::Range& range : rights.ranges())
    ranges.push_back({range.begin(), range.end()});
  const std::optional<RangeSet> before = std::exchange(user.readable, RangeSet(std::move(ranges)));
  if (!before || !user.readable->Covers(*before)) {
    for (WatchSink* stream : user.streams) stream->CancelForbidden(*user.readable);
  }

  // Across a gap, a new password looks the same as a user who was deleted and made again.
  const std::string digest = std::exchange(user.password_digest, rights.password_digest());
  if (header.after_gap != 0 && !digest.empty() && !user.password_digest.empty() &&
      digest != user.password_digest) {
    for (WatchSink* stream : user.streams) stream->DemandLogin();
  }
}

}  // namespace bulkhead::frontend
