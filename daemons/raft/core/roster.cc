#include "daemons/raft/core/roster.h"

#include <algorithm>

namespace bulkhead::raft {
namespace {

std::optional<Roster> Validated(const logpb::Membership& membership) {
  Id previous = 0;
  for (const logpb::Member& member : membership.members()) {
    if (member.id() <= previous) return std::nullopt;
    previous = member.id();
  }
  Roster roster(membership);
  if (roster.voters().empty()) return std::nullopt;
  return roster;
}

}  // namespace

Roster::Roster(logpb::Membership membership) : membership_(std::move(membership)) {
  for (const logpb::Member& member : membership_.members()) {
    if (!member.is_learner()) voters_.push_back(member.id());
  }
}

std::optional<Roster> Roster::Parse(std::string_view membership) {
  logpb::Membership parsed;
  if (!parsed.ParseFromArray(membership.data(), static_cast<int>(membership.size()))) {
    return std::nullopt;
  }
  return Validated(parsed);
}

std::optional<Roster> Roster::ParseChange(std::string_view change) {
  logpb::MembershipChange parsed;
  if (!parsed.ParseFromArray(change.data(), static_cast<int>(change.size()))) return std::nullopt;
  return Validated(parsed.result());
}

const logpb::Member* Roster::Find(Id id) const {
  for (const logpb::Member& member : membership_.members()) {
    if (member.id() == id) return &member;
  }
  return nullptr;
}

bool Roster::IsVoter(Id id) const {
  return std::find(voters_.begin(), voters_.end(), id) != voters_.end();
}

bool Roster::WasRemoved(Id id) const {
  const auto& removed = membership_.removed_ids();
  return std::find(removed.begin(), removed.end(), id) != removed.end();
}

}  // namespace bulkhead::raft
