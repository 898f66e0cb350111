#include "daemons/raft/core/membership.h"

#include <algorithm>

#include "shared/api/parse.h"

namespace bulkhead::raft {
namespace {

std::optional<Membership> Validated(const logpb::Membership& proto) {
  uint64_t previous = 0;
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
    members_.push_back(MemberId{member.id()});
    if (!member.is_learner()) voters_.push_back(members_.back());
  }
}

std::optional<Membership> Membership::Parse(std::string_view bytes) {
  logpb::Membership parsed;
  if (!ParseMessage(bytes, parsed)) {
    return std::nullopt;
  }
  return Validated(parsed);
}

std::optional<Membership> Membership::ParseChange(std::string_view change) {
  logpb::MembershipChange parsed;
  if (!ParseMessage(change, parsed)) return std::nullopt;
  return Validated(parsed.result());
}

const logpb::Member* Membership::Find(MemberId id) const {
  for (const logpb::Member& member : proto_.members()) {
    if (member.id() == Raw(id)) return &member;
  }
  return nullptr;
}

bool Membership::IsVoter(MemberId id) const {
  return std::find(voters_.begin(), voters_.end(), id) != voters_.end();
}

bool Membership::WasRemoved(MemberId id) const {
  const auto& removed = proto_.removed_ids();
  return std::find(removed.begin(), removed.end(), Raw(id)) != removed.end();
}

}  // namespace bulkhead::raft
