#include "daemons/raft/core/membership.h"

#include <algorithm>

namespace bulkhead::raft {
namespace {

std::optional<Membership> Validated(const logpb::Membership& proto) {
  Id previous = 0;
  for (const logpb::Member& member : proto.members()) {
    if (member.id() <= previous) return std::nullopt;
    previous = member.id();
  }
  Membership membership(proto);
  if (membership.voters().empty()) return std::nullopt;
  return membership;
}

}  // namespace

Membership::Membership(logpb::Membership proto) : proto_(std::move(proto)) {
  for (const logpb::Member& member : proto_.members()) {
    if (!member.is_learner()) voters_.push_back(member.id());
  }
}

std::optional<Membership> Membership::Parse(std::string_view bytes) {
  logpb::Membership parsed;
  if (!parsed.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return std::nullopt;
  }
  return Validated(parsed);
}

std::optional<Membership> Membership::ParseChange(std::string_view change) {
  logpb::MembershipChange parsed;
  if (!parsed.ParseFromArray(change.data(), static_cast<int>(change.size()))) return std::nullopt;
  return Validated(parsed.result());
}

const logpb::Member* Membership::Find(Id id) const {
  for (const logpb::Member& member : proto_.members()) {
    if (member.id() == id) return &member;
  }
  return nullptr;
}

bool Membership::IsVoter(Id id) const {
  return std::find(voters_.begin(), voters_.end(), id) != voters_.end();
}

bool Membership::WasRemoved(Id id) const {
  const auto& removed = proto_.removed_ids();
  return std::find(removed.begin(), removed.end(), id) != removed.end();
}

}  // namespace bulkhead::raft
