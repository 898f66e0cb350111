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
  if (!is_new) return;
  joined->second.follow_number = ++follows_;
  Follow(user, true);
}

void WatchRights::Leave(const std::string& user, WatchSink& stream) {
  users_.at(user).streams.erase(&stream);
  UnfollowIfUnused(user);
}

void WatchRights::UnfollowIfUnused(const std::string& user) {
  const User& found = users_.at(user);
  // Nearly every stream begins with no user, so that entry stays.
  if (!found.streams.empty() || kept_.contains(user) || user.empty()) return;
  users_.erase(user);
  Follow(user, false);
}

WatchRights::Check WatchRights::BeginCheck(std::string caller) const {
  const std::optional<ipc::AppliedState::Position> applier = links_.ApplierPosition();
  return {std::move(caller), links_.applier_session,
          applier ? std::optional(applier->generation) : std::nullopt, follows_, loop_.now()};
}

bool WatchRights::NoteApproval(const Check& check, const std::string& user) {
  const User& approved = users_.at(user);
  kept_.insert(user);
  if (!sweep_timer_.running()) sweep_timer_.StartAfter(kApprovalLife);
  // The applier reports a followed user's rights ahead of the answer to any later query.
  if (approved.follow_number > check.follows || !approved.readable) return false;
  if (check.generation && check.applier_session == links_.applier_session &&
      approvals_.size() < kApprovalsMax) {
    approvals_[check.caller] = {user, *check.generation, check.began + kApprovalLife};
  }
  return true;
}

// The applier publishes a new generation before anyone can learn of a change to a user, a role or a
// token. If the generation is still the one from before the check was sent, then the applier is in
// the state that approved the caller, and that the user's rights are from. So the verdict is the
// one that a new check would get, however far this member lags.
const std::string* WatchRights::FindApproval(const std::string& caller) const {
  const auto found = approvals_.find(caller);
  if (found == approvals_.end()) return nullptr;
  const Approval& approval = found->second;
  const std::optional<ipc::AppliedState::Position> applier = links_.ApplierPosition();
  const bool holds =
      applier && applier->generation == approval.generation && Clock::now() < approval.expiry;
  return holds ? &approval.user : nullptr;
}

void WatchRights::DropApprovals() {
  approvals_.clear();
  for (const std::string& user : std::exchange(kept_, {})) UnfollowIfUnused(user);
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
  DropApprovals();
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
