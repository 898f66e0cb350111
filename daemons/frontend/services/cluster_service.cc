#include <algorithm>
#include <ctime>

#include "daemons/frontend/caller/credentials.h"
#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/errors.h"
#include "shared/api/ids.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/url.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using Change = ipcpb::Admin::ChangeMembership;
using logpb::MembershipChange;
using Strings = google::protobuf::RepeatedPtrField<std::string>;

// Every member's URLs are in every later membership entry, so they are kept small.
constexpr int kPeerUrlsMax = 32;
constexpr size_t kPeerUrlBytesMax = 2048;

Change MakeChange(MembershipChange::Kind kind, uint64_t member_id) {
  Change change;
  change.set_kind(kind);
  change.mutable_member()->set_id(member_id);
  return change;
}

// Raft does the checks, but only the applier knows which members have started.
absl::Status Submit(Unary& unary, const Change& change) {
  unary.Then([change](Unary& self, std::string_view answer) {
    pb::MemberListResponse list;
    CHECK(ParseMessage(answer, list));
    Change complete = change;
    for (const pb::Member& member : list.members()) {
      if (!member.name().empty()) complete.add_started_ids(member.id());
    }
    return self.Ask(Route::kMembership, ipcpb::Admin::kChangeMembershipFieldNumber,
                    complete.SerializeAsString());
  });
  return unary.Ask(Route::kLocalQuery, ipcpb::Query::kMemberListFieldNumber, {});
}

absl::Status SetPeerUrls(const Strings& given, Change& change) {
  if (given.empty() || given.size() > kPeerUrlsMax) return errors::kBadMemberUrls;
  Strings& urls = *change.mutable_member()->mutable_peer_urls();
  for (const std::string& text : given) {
    absl::StatusOr<Url> url = Url::Parse(text);
    if (!url.ok() || text.size() > kPeerUrlBytesMax) return errors::kBadMemberUrls;
    urls.Add(std::move(url->text));
  }
  std::sort(urls.begin(), urls.end());
  return absl::OkStatus();
}

absl::Status Add(Unary& unary, const pb::MemberAddRequest& request, std::string_view /*bytes*/) {
  Change change = MakeChange(MembershipChange::ADD, 0);
  RETURN_IF_ERROR(SetPeerUrls(request.peerurls(), change));
  logpb::Member& member = *change.mutable_member();
  member.set_id(MemberId({member.peer_urls().begin(), member.peer_urls().end()},
                         std::to_string(std::time(nullptr))));
  member.set_is_learner(request.islearner());
  member.set_auto_promote(request.islearner() && request.autopromote());
  return Submit(unary, change);
}

absl::Status Remove(Unary& unary, const pb::MemberRemoveRequest& request,
                    std::string_view /*bytes*/) {
  return Submit(unary, MakeChange(MembershipChange::REMOVE, request.id()));
}

absl::Status Update(Unary& unary, const pb::MemberUpdateRequest& request,
                    std::string_view /*bytes*/) {
  Change change = MakeChange(MembershipChange::UPDATE, request.id());
  RETURN_IF_ERROR(SetPeerUrls(request.peerurls(), change));
  return Submit(unary, change);
}

absl::Status Promote(Unary& unary, const pb::MemberPromoteRequest& request,
                     std::string_view /*bytes*/) {
  Change change = MakeChange(MembershipChange::PROMOTE, request.id());
  if (unary.context().member.role().etcd_minor != 0)
    change.set_token(std::string(TokenOf(unary.call()).value_or("")));
  return Submit(unary, change);
}

absl::Status List(Unary& unary, const pb::MemberListRequest& request, std::string_view bytes) {
  return unary.Ask(request.linearizable() ? Route::kLinearRead : Route::kLocalQuery,
                   ipcpb::Query::kMemberListFieldNumber, bytes);
}

}  // namespace

void AddClusterService(Methods& methods) {
  const std::string service = "/etcdserverpb.Cluster/";
  AddUnary<pb::MemberAddRequest>(methods, service + "MemberAdd", Add);
  AddUnary<pb::MemberRemoveRequest>(methods, service + "MemberRemove", Remove);
  AddUnary<pb::MemberUpdateRequest>(methods, service + "MemberUpdate", Update);
  AddUnary<pb::MemberPromoteRequest>(methods, service + "MemberPromote", Promote);
  AddUnary<pb::MemberListRequest>(methods, service + "MemberList", List);
}

}  // namespace bulkhead::frontend
