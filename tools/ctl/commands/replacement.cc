#include "tools/ctl/commands/replacement.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "proto/etcd/maintenance.pb.h"
#include "shared/api/errors.h"
#include "shared/base/url.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/text/user_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

// A member counts a peer as connected only after five seconds.
constexpr Duration kSettleTime = std::chrono::seconds(15);
constexpr Duration kRetryPause = std::chrono::milliseconds(250);

struct Survivor {
  uint64_t id = 0;
  std::string endpoint;
  uint64_t leader = 0;
};

absl::Status Refusal(const std::string& reason) {
  return absl::FailedPreconditionError(reason + "; nothing has been changed");
}

// A linearizable read shows that it has a quorum, and has applied all that is committed.
absl::StatusOr<Survivor> Examine(const Target& target, const pb::Member& member) {
  std::vector<std::string> endpoints(member.clienturls().begin(), member.clienturls().end());
  endpoints.insert(endpoints.end(), target.flags.endpoints.begin(), target.flags.endpoints.end());
  std::string problem = "it has never started";
  for (const std::string& endpoint : endpoints) {
    std::string cause;
    pb::MemberListRequest list;
    list.set_linearizable(true);
    const Target one = target.At(endpoint);
    const auto status =
        AskOnce<pb::StatusResponse>(one, rpc::kStatus, pb::StatusRequest(), {.cause = &cause});
    absl::Status health = status.status();
    if (health.ok() && status->header().member_id() != member.id()) continue;
    if (health.ok())
      health =
          AskOnce<pb::MemberListResponse>(one, rpc::kMemberList, list, {.cause = &cause}).status();
    if (health.ok()) return Survivor{member.id(), endpoint, status->leader()};
    if (std::ranges::count(member.clienturls(), endpoint) != 0)
      problem = cause.empty() ? std::string(health.message()) : cause;
  }
  return absl::UnavailableError(
      absl::StrCat("member ", IdText(member.id()), " is not healthy: ", problem));
}

// The healthy voters that stay must be a quorum even once the successor votes, in case it fails.
absl::StatusOr<std::vector<Survivor>> FindSurvivors(const Target& target,
                                                    const pb::MemberListResponse& list,
                                                    const pb::Member& old) {
  std::vector<Survivor> survivors;
  std::vector<std::string> problems;
  size_t voters = old.islearner() ? 0 : 1;
  for (const pb::Member& member : list.members()) {
    if (member.id() == old.id()) continue;
    if (member.islearner() && !old.islearner()) {
      return Refusal(absl::StrCat("member ", IdText(member.id()),
                                  " is a learner, and the successor would be another: promote or "
                                  "remove it first"));
    }
    if (member.islearner()) continue;
    ++voters;
    if (absl::StatusOr<Survivor> survivor = Examine(target, member); survivor.ok()) {
      survivors.push_back(*std::move(survivor));
    } else {
      problems.emplace_back(survivor.status().message());
    }
  }
  if (voters == 1 && !old.islearner())
    return Refusal("it is the only voter: add another member first");
  if (survivors.size() > voters / 2 || problems.empty()) return survivors;
  return Refusal(
      absl::StrCat("too few healthy voters would be left: ", absl::StrJoin(problems, "; ")));
}

template <typename Response>
absl::StatusOr<Response> AskPatiently(const Target& target, const Method& method,
                                      const MessageLite& request) {
  for (const TimePoint end = Clock::now() + kSettleTime;;
       std::this_thread::sleep_for(kRetryPause)) {
    absl::StatusOr<Response> response = AskOnce<Response>(target, method, request);
    if (response.status().message() != errors::kUnhealthy.text || Clock::now() > end)
      return response;
  }
}

absl::Status Complete(Successor& successor, const pb::MemberListResponse& list,
                      const pb::Member& old) {
  pb::MemberAddRequest& request = successor.request;
  if (successor.name.empty()) successor.name = old.name();
  if (successor.name.empty()) return Refusal("it never started, and so has no name: give --name");
  if (request.peerurls().empty()) *request.mutable_peerurls() = old.peerurls();
  for (std::string& text : *request.mutable_peerurls()) {
    ASSIGN_OR_RETURN(url, Url::Parse(ToStd(absl::StripAsciiWhitespace(text))));
    text = url.text;
  }
  request.set_islearner(true);
  request.set_autopromote(!old.islearner() || old.autopromote());
  for (const pb::Member& member : list.members()) {
    if (member.id() == old.id()) continue;
    if (member.name() == successor.name ||
        std::ranges::find_first_of(member.peerurls(), request.peerurls()) !=
            member.peerurls().end()) {
      return Refusal(absl::StrCat("member ", IdText(member.id()), " has that name or peer URL"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<pb::MemberAddResponse> ReplaceMember(const Target& target, uint64_t id,
                                                    Successor& successor) {
  pb::MemberListRequest ask;
  ask.set_linearizable(true);
  ASSIGN_OR_RETURN(list, AskOnce<pb::MemberListResponse>(target, rpc::kMemberList, ask));
  const auto old = std::ranges::find(list.members(), id, &pb::Member::id);
  if (old == list.members().end()) return errors::kMemberNotFound.status();
  RETURN_IF_ERROR(Complete(successor, list, *old));
  ASSIGN_OR_RETURN(survivors, FindSurvivors(target, list, *old));
  Target others = target;
  others.flags.endpoints.clear();
  for (const Survivor& survivor : survivors) others.flags.endpoints.push_back(survivor.endpoint);

  // This only saves an election, so its failure does not matter.
  if (survivors.front().leader == id && !old->clienturls().empty()) {
    pb::MoveLeaderRequest move;
    move.set_targetid(survivors.front().id);
    std::string cause;
    AskOnce<pb::MoveLeaderResponse>(target.At(old->clienturls(0)), rpc::kMoveLeader, move,
                                    {.cause = &cause})
        .IgnoreError();
  }
  pb::MemberRemoveRequest remove;
  remove.set_id(id);
  RETURN_IF_ERROR(
      AskPatiently<pb::MemberRemoveResponse>(others, rpc::kMemberRemove, remove).status());
  std::cerr << "removed member " << IdText(id) << '\n';
  auto added = AskPatiently<pb::MemberAddResponse>(others, rpc::kMemberAdd, successor.request);
  if (added.ok()) return added;
  return absl::UnknownError(absl::StrCat(
      "adding the successor failed: ", added.status().message(),
      "\nUnless `member list` shows it, finish with: member add ", Printable(successor.name),
      " --learner", successor.request.autopromote() ? " --auto-promote" : "", " --peer-urls ",
      absl::StrJoin(successor.request.peerurls(), ",")));
}

}  // namespace bulkhead::ctl
