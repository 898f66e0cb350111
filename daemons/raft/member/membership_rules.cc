#include "daemons/raft/member/membership_rules.h"

#include <algorithm>

#include "shared/api/errors.h"
#include "shared/base/status.h"

namespace bulkhead::raft {
namespace {

using Change = logpb::MembershipChange;

// A learner is in sync once it holds this share of the leader's log.
constexpr uint64_t kReadyPercent = 90;

size_t Quorum(size_t voters) { return voters / 2 + 1; }

bool IsLearner(const Membership& membership, MemberId id) {
  return membership.Find(id) != nullptr && !membership.IsVoter(id);
}

absl::Status CheckEnoughStarted(const Membership& membership, const ChangeRequest& request) {
  const MemberId target{request.member().id()};
  const auto& ids = request.started_ids();
  const size_t others = membership.CountVoters([&](MemberId id) { return id != target; });
  const size_t started = membership.CountVoters([&](MemberId id) {
    return id != target && std::find(ids.begin(), ids.end(), Raw(id)) != ids.end();
  });
  bool enough = true;
  if (request.kind() == Change::ADD && !request.member().is_learner()) {
    enough = started >= Quorum(others + 1) || (others == 1 && started == 1);
  } else if (request.kind() == Change::REMOVE && !IsLearner(membership, target)) {
    enough = started >= Quorum(others);
  } else if (request.kind() == Change::PROMOTE) {
    enough = started + 1 >= Quorum(others + 1);
  }
  return enough ? absl::OkStatus() : errors::kNotEnoughStartedMembers.status();
}

absl::Status CheckUrlsAreFree(const Membership& membership, const logpb::Member& claimant) {
  for (const logpb::Member& member : membership.proto().members()) {
    if (member.id() == claimant.id()) continue;
    const auto& taken = member.peer_urls();
    if (std::find_first_of(taken.begin(), taken.end(), claimant.peer_urls().begin(),
                           claimant.peer_urls().end()) != taken.end()) {
      return errors::kPeerUrlExists;
    }
  }
  return absl::OkStatus();
}

absl::Status CheckAdd(const Membership& membership, const logpb::Member& member,
                      const ChangeRules& rules) {
  if (member.id() == 0 || member.peer_urls().empty()) return errors::kBadMemberUrls;
  if (membership.WasRemoved(MemberId{member.id()})) return errors::kMemberNotFound;
  if (membership.Find(MemberId{member.id()}) != nullptr) return errors::kMemberExists;
  RETURN_IF_ERROR(CheckUrlsAreFree(membership, member));
  const size_t learners = membership.proto().members_size() - membership.voters().size();
  if (member.is_learner() && learners >= rules.max_learners) return errors::kTooManyLearners;
  return absl::OkStatus();
}

absl::Status CheckChange(const Membership& membership, const ChangeRequest& request,
                         const ChangeRules& rules) {
  const logpb::Member& member = request.member();
  if (request.kind() == Change::ADD) return CheckAdd(membership, member, rules);
  if (membership.Find(MemberId{member.id()}) == nullptr) return errors::kMemberNotFound;
  switch (request.kind()) {
    case Change::REMOVE:
      if (membership.IsOnlyVoter(MemberId{member.id()})) return errors::kNotEnoughStartedMembers;
      return absl::OkStatus();
    case Change::UPDATE:
      return CheckUrlsAreFree(membership, member);
    case Change::PROMOTE:
      if (membership.IsVoter(MemberId{member.id()})) return errors::kNotLearner;
      if (Raw(rules.learner_match) * 100 < Raw(rules.leader_last) * kReadyPercent) {
        return errors::kLearnerNotReady;
      }
      return absl::OkStatus();
    default:
      return absl::InvalidArgumentError("unknown kind of membership change");
  }
}

}  // namespace

absl::Status CheckQuorumSurvives(const Membership& membership, const ChangeRequest& request,
                                 const std::function<bool(MemberId)>& is_connected,
                                 bool target_is_reachable) {
  if (request.kind() != Change::ADD && request.kind() != Change::REMOVE) return absl::OkStatus();
  RETURN_IF_ERROR(CheckEnoughStarted(membership, request));
  const MemberId target{request.member().id()};
  const size_t voters = membership.voters().size();
  const size_t connected = membership.CountVoters(std::cref(is_connected));
  const bool healthy =
      request.kind() == Change::ADD
          ? voters == 1 || connected >= Quorum(voters + 1)
          : !membership.IsVoter(target) || !target_is_reachable || connected > Quorum(voters - 1);
  return healthy ? absl::OkStatus() : errors::kUnhealthy.status();
}

absl::StatusOr<logpb::Membership> ApplyChange(const Membership& membership,
                                              const ChangeRequest& request,
                                              const ChangeRules& rules) {
  RETURN_IF_ERROR(CheckChange(membership, request, rules));
  if (rules.strict) RETURN_IF_ERROR(CheckEnoughStarted(membership, request));

  logpb::Membership result = membership.proto();
  auto& members = *result.mutable_members();
  const MemberId id{request.member().id()};
  const auto target = std::find_if(members.begin(), members.end(),
                                   [&](const logpb::Member& each) { return each.id() == Raw(id); });
  if (request.kind() == Change::ADD) {
    *members.Add() = request.member();
    std::sort(members.begin(), members.end(),
              [](const logpb::Member& a, const logpb::Member& b) { return a.id() < b.id(); });
  } else if (request.kind() == Change::REMOVE) {
    members.erase(target);
    result.add_removed_ids(Raw(id));
  } else if (request.kind() == Change::UPDATE) {
    *target->mutable_peer_urls() = request.member().peer_urls();
  } else {
    target->set_is_learner(false);
    target->clear_auto_promote();
  }
  return result;
}

}  // namespace bulkhead::raft
