#include "daemons/raft/member/membership_rules.h"

#include <gtest/gtest.h>

#include "shared/api/errors.h"
#include "tests/unit/raft/literals.h"

namespace bulkhead::raft {
namespace {

using Id = uint64_t;
using Change = logpb::MembershipChange;

constexpr Id kLearner = 20;
constexpr Id kRemovedId = 30;
constexpr Id kNew = 10;

std::string UrlOf(Id id) { return "http://host:" + std::to_string(id); }

// The voters are 1 to `voters`.
Membership MembershipOf(Id voters) {
  logpb::Membership membership;
  const auto add = [&](Id id) {
    logpb::Member& member = *membership.add_members();
    member.set_id(id);
    member.add_peer_urls(UrlOf(id));
    member.set_is_learner(id == kLearner);
  };
  for (Id id = 1; id <= voters; ++id) add(id);
  add(kLearner);
  membership.add_removed_ids(kRemovedId);
  return Membership(membership);
}

// The members 1 to `started` have started.
ChangeRequest Request(Change::Kind kind, Id id, Id started = 9) {
  ChangeRequest request;
  request.set_kind(kind);
  request.mutable_member()->set_id(id);
  request.mutable_member()->add_peer_urls(UrlOf(id));
  for (Id each = 1; each <= started; ++each) request.add_started_ids(each);
  return request;
}

ChangeRequest AsLearner(ChangeRequest request) {
  request.mutable_member()->set_is_learner(true);
  return request;
}

ChangeRequest WithUrlOf(Id owner, ChangeRequest request) {
  request.mutable_member()->add_peer_urls(UrlOf(owner));
  return request;
}

absl::Status Strict(Id voters, Id connected, const ChangeRequest& request) {
  return CheckQuorumSurvives(
      MembershipOf(voters), request, [&](MemberId id) { return Raw(id) <= connected; },
      request.member().id() <= connected);
}

absl::Status Verdict(const ChangeRequest& request, const ChangeRules& rules = {}, Id voters = 3) {
  return ApplyChange(MembershipOf(voters), request, rules).status();
}

TEST(MembershipRulesTest, AddingNeedsTheNewQuorumStartedAndConnected) {
  EXPECT_EQ(Strict(1, 1, Request(Change::ADD, kNew)), absl::OkStatus());
  EXPECT_EQ(Strict(3, 3, Request(Change::ADD, kNew, 2)), errors::kNotEnoughStartedMembers.status());
  EXPECT_EQ(Strict(3, 2, Request(Change::ADD, kNew)), errors::kUnhealthy.status());
  EXPECT_EQ(Strict(4, 3, Request(Change::ADD, kNew, 3)), absl::OkStatus());
  EXPECT_EQ(Strict(3, 3, AsLearner(Request(Change::ADD, kNew, 1))), absl::OkStatus());
  EXPECT_EQ(Strict(3, 2, AsLearner(Request(Change::ADD, kNew))), errors::kUnhealthy.status());
}

TEST(MembershipRulesTest, RemovingMustLeaveAQuorum) {
  EXPECT_EQ(Strict(3, 2, Request(Change::REMOVE, 3)), absl::OkStatus());
  EXPECT_EQ(Strict(3, 2, Request(Change::REMOVE, 2)), errors::kUnhealthy.status());
  EXPECT_EQ(Strict(3, 3, Request(Change::REMOVE, 2, 2)), errors::kNotEnoughStartedMembers.status());
  EXPECT_EQ(Strict(3, 1, Request(Change::REMOVE, kLearner, 1)), absl::OkStatus());
  EXPECT_EQ(Verdict(Request(Change::REMOVE, 1), {.strict = false}, 1),
            errors::kNotEnoughStartedMembers.status());
}

TEST(MembershipRulesTest, AVoterWhoseLinkIsNewIsNotTakenForDead) {
  const auto only_self = [](MemberId id) { return id == 1_id; };
  EXPECT_EQ(CheckQuorumSurvives(MembershipOf(3), Request(Change::REMOVE, 2), only_self, true),
            errors::kUnhealthy.status());
}

TEST(MembershipRulesTest, IdsAndUrlsAreUsedOnce) {
  EXPECT_EQ(Verdict(Request(Change::ADD, 2)), errors::kMemberExists.status());
  EXPECT_EQ(Verdict(Request(Change::ADD, kRemovedId)), errors::kMemberNotFound.status());
  EXPECT_EQ(Verdict(WithUrlOf(2, Request(Change::ADD, kNew))), errors::kPeerUrlExists.status());
  EXPECT_EQ(Verdict(WithUrlOf(2, Request(Change::UPDATE, 1))), errors::kPeerUrlExists.status());
  for (const auto kind : {Change::REMOVE, Change::UPDATE, Change::PROMOTE}) {
    EXPECT_EQ(Verdict(Request(kind, kNew)), errors::kMemberNotFound.status());
  }
}

TEST(MembershipRulesTest, LearnersAreLimitedAndPromotedOnlyInSync) {
  const ChangeRequest add = AsLearner(Request(Change::ADD, kNew));
  EXPECT_EQ(Verdict(add), errors::kTooManyLearners.status());
  EXPECT_EQ(Verdict(add, {.max_learners = 2}), absl::OkStatus());

  const ChangeRequest promote = Request(Change::PROMOTE, kLearner);
  EXPECT_EQ(Verdict(Request(Change::PROMOTE, 1)), errors::kNotLearner.status());
  EXPECT_EQ(Verdict(promote, {.learner_match = 89_index, .leader_last = 100_index}),
            errors::kLearnerNotReady.status());
  EXPECT_EQ(Verdict(promote, {.learner_match = 90_index, .leader_last = 100_index}),
            absl::OkStatus());
  EXPECT_EQ(Verdict(Request(Change::PROMOTE, kLearner, 1)),
            errors::kNotEnoughStartedMembers.status());
  EXPECT_EQ(Verdict(Request(Change::PROMOTE, kLearner, 1), {.strict = false}), absl::OkStatus());
}

TEST(MembershipRulesTest, EachChangeYieldsTheWholeMembership) {
  const auto after = [](const ChangeRequest& request) {
    return *Membership::Parse(ApplyChange(MembershipOf(3), request, {})->SerializeAsString());
  };
  EXPECT_EQ(after(Request(Change::ADD, kNew)).voters(),
            (std::vector{1_id, 2_id, 3_id, MemberId{kNew}}));
  EXPECT_TRUE(after(Request(Change::PROMOTE, kLearner)).IsVoter(MemberId{kLearner}));
  EXPECT_EQ(after(Request(Change::REMOVE, 2)).voters(), (std::vector{1_id, 3_id}));
  EXPECT_TRUE(after(Request(Change::REMOVE, 2)).WasRemoved(2_id));
  const Membership updated = after(WithUrlOf(kNew, Request(Change::UPDATE, kLearner)));
  EXPECT_EQ(updated.Find(MemberId{kLearner})->peer_urls(1), UrlOf(kNew));
  EXPECT_FALSE(updated.IsVoter(MemberId{kLearner}));
}

}  // namespace
}  // namespace bulkhead::raft
