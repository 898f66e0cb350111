#include "shared/etcd_files/translator.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"

namespace bulkhead::etcd_files {
namespace {

using etcdserverpb::InternalRaftRequest;
using Change = logpb::MembershipChange;

absl::Status Malformed(const etcdfilepb::Entry& entry) {
  return absl::DataLossError(
      absl::StrCat("entry ", entry.index(), " of etcd's log cannot be parsed"));
}

// Of all that the v2 store was told, we keep only a member's name and client URLs.
std::string TranslateV2(const etcdfilepb::V2Request& request) {
  absl::string_view path = request.path();
  if (request.method() != "PUT" || !absl::ConsumePrefix(&path, "/0/members/") ||
      !absl::ConsumeSuffix(&path, "/attributes")) {
    return {};
  }
  const std::optional<uint64_t> id = ParseMemberId(ToStd(path));
  const std::optional<Member> member = Member::FromJson(request.value());
  if (!id || !member) return {};
  InternalRaftRequest ours;
  auto& published = *ours.mutable_cluster_member_attr_set();
  published.set_member_id(*id);
  auto& attributes = *published.mutable_member_attributes();
  attributes.set_name(member->name);
  for (const std::string& url : member->client_urls) attributes.add_client_urls(url);
  return ours.SerializeAsString();
}

// Reads, sign-ins, and etcd's agreement on its own version.
bool ChangesNothing(const InternalRaftRequest& request) {
  return request.has_range() || request.has_authenticate() || request.has_auth_status() ||
         request.has_auth_user_get() || request.has_auth_user_list() ||
         request.has_auth_role_get() || request.has_auth_role_list() ||
         request.has_cluster_version_set() || request.has_downgrade_info_set() ||
         request.has_downgrade_version_test();
}

// Our applier gives these the effect that etcd's does.
bool MeansTheSame(const InternalRaftRequest& request) {
  return request.has_put() || request.has_delete_range() || request.has_txn() ||
         request.has_compaction() || request.has_lease_revoke() || request.has_alarm() ||
         request.has_lease_checkpoint() || request.has_cluster_member_attr_set() ||
         request.has_auth_enable() || request.has_auth_disable() || request.has_auth_user_add() ||
         request.has_auth_user_change_password() || request.has_auth_user_delete() ||
         request.has_auth_user_grant_role() || request.has_auth_user_revoke_role() ||
         request.has_auth_role_add() || request.has_auth_role_delete() ||
         request.has_auth_role_grant_permission() || request.has_auth_role_revoke_permission();
}

}  // namespace

absl::StatusOr<offlinepb::LogRecord::Entry> Translator::Translate(const etcdfilepb::Entry& entry) {
  const bool is_change = entry.type() == etcdfilepb::Entry::CONF_CHANGE;
  absl::StatusOr<std::string> payload =
      is_change ? TranslateChange(entry) : TranslateRequest(entry);
  RETURN_IF_ERROR(payload.status());
  offlinepb::LogRecord::Entry ours;
  ours.set_index(entry.index());
  ours.set_term(entry.term());
  ours.set_is_membership(is_change && !payload->empty());
  ours.set_payload(*std::move(payload));
  return ours;
}

absl::StatusOr<std::string> Translator::TranslateRequest(const etcdfilepb::Entry& entry) const {
  if (entry.data().empty()) return std::string();
  // The field of a v2 request's method is, in any other request, a v2 request inside it.
  if (etcdfilepb::V2Request v2; ParseMessage(entry.data(), v2) && !v2.method().empty()) {
    return TranslateV2(v2);
  }
  InternalRaftRequest request;
  if (!ParseMessage(entry.data(), request)) return Malformed(entry);
  if (ChangesNothing(request)) return std::string();
  if (MeansTheSame(request)) return entry.data();
  if (!request.has_lease_grant()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "entry ", entry.index(), " of etcd's log is of a kind that this release does not know"));
  }
  etcdserverpb::LeaseGrantRequest& grant = *request.mutable_adopted_lease_grant();
  grant = request.lease_grant();
  grant.set_ttl(std::max(grant.ttl(), rules_.lease_ttl_min));
  request.clear_lease_grant();
  return request.SerializeAsString();
}

absl::StatusOr<std::string> Translator::TranslateChange(const etcdfilepb::Entry& entry) {
  using etcdfilepb::ConfChange;
  ConfChange theirs;
  if (!ParseMessage(entry.data(), theirs) || !ConfChange::Type_IsValid(theirs.type()) ||
      theirs.member_id() == 0) {
    return Malformed(entry);
  }
  const uint64_t id = theirs.member_id();
  Change::Kind kind = Change::REMOVE;
  Member member{.id = id};
  if (theirs.type() != ConfChange::REMOVE) {
    const std::optional<Member> described = Member::FromJson(theirs.member_json());
    if (!described || described->id != id) return Malformed(entry);
    member = *described;
    kind = member.is_promote ? Change::PROMOTE : Change::ADD;
    if (theirs.type() == ConfChange::UPDATE) kind = Change::UPDATE;
  }
  if (!Allows(kind, member)) return std::string();

  if (kind == Change::ADD) {
    members_.current[id] = member;
  } else if (kind == Change::PROMOTE) {
    members_.current[id].is_learner = false;
  } else if (kind == Change::UPDATE) {
    members_.current[id].peer_urls = member.peer_urls;
  } else {
    members_.current.erase(id);
    members_.removed.insert(id);
  }
  if (!members_.HasVoter()) {
    return absl::DataLossError(
        absl::StrCat("entry ", entry.index(), " of etcd's log leaves the cluster with no voter"));
  }
  Change ours;
  ours.set_kind(kind);
  ours.set_member_id(id);
  *ours.mutable_result() = members_.ToMembership();
  return ours.SerializeAsString();
}

bool Translator::Allows(Change::Kind kind, const Member& member) const {
  const auto existing = members_.current.find(member.id);
  const bool exists = existing != members_.current.end();
  if (members_.removed.contains(member.id) || exists == (kind == Change::ADD)) return false;
  if (kind == Change::REMOVE) return true;
  if (kind == Change::PROMOTE) return existing->second.is_learner;
  uint64_t learners = 0;
  for (const auto& [id, other] : members_.current) {
    learners += other.is_learner ? 1 : 0;
    const auto shared = std::find_first_of(other.peer_urls.begin(), other.peer_urls.end(),
                                           member.peer_urls.begin(), member.peer_urls.end());
    if (id != member.id && shared != other.peer_urls.end()) return false;
  }
  return kind == Change::UPDATE || !member.is_learner || learners < rules_.learners_max;
}

}  // namespace bulkhead::etcd_files
