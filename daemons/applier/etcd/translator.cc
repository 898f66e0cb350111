#include "daemons/applier/etcd/translator.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/etcd_files/database.h"

namespace bulkhead::applier {
namespace {

using etcd_files::Member;
using etcd_files::MinorOf;
using etcd_files::ParseMemberId;
using etcdserverpb::InternalRaftRequest;
using Change = logpb::MembershipChange;

absl::Status Malformed(const etcdfilepb::Entry& entry) {
  return absl::DataLossError(
      absl::StrCat("entry ", entry.index(), " of etcd's log cannot be parsed"));
}

constexpr std::string_view kV2VersionPath = "/0/version";

// Nothing unless the entry is a v2 request. InternalRaftRequest uses the field number of `method`
// for a nested v2 request, so the field is empty in every v3 request.
std::optional<etcdfilepb::V2Request> ParseV2(const etcdfilepb::Entry& entry) {
  etcdfilepb::V2Request request;
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE || !ParseMessage(entry.data(), request) ||
      request.method().empty()) {
    return std::nullopt;
  }
  return request;
}

// Patch releases added checks of nested transactions, and of a put's lease and `prev_kv`.
bool GainedChecks(const etcdserverpb::TxnRequest& request, bool has_user) {
  const auto gained = [has_user](const etcdserverpb::RequestOp& op) {
    const etcdserverpb::PutRequest& put = op.request_put();
    return op.has_request_txn() || (has_user && (put.lease() != 0 || put.prev_kv()));
  };
  return std::ranges::any_of(request.success(), gained) ||
         std::ranges::any_of(request.failure(), gained);
}

// Of the writes to the v2 store, we keep only those of a member's name and client URLs.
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

// Our applier gives these the effect that the version in their header gave them.
bool IsOursToo(const InternalRaftRequest& request) {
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

bool Translator::IsAmbiguous(const etcdfilepb::Entry& entry, uint32_t cluster_minor) {
  if (const auto v2 = ParseV2(entry)) return v2->path() == kV2VersionPath;
  InternalRaftRequest request;
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE || !ParseMessage(entry.data(), request))
    return false;
  // Patch releases of 3.4 and 3.5 also began to refuse a permission on an empty range, and 3.7.1 to
  // refuse a nested put when out of space.
  return request.has_cluster_version_set() ||
         (cluster_minor < 6 && request.has_auth_role_grant_permission()) ||
         GainedChecks(request.txn(), cluster_minor < 7 && !request.header().username().empty());
}

// Clients' keys are under "/1".
bool Translator::WritesV2Key(const etcdfilepb::Entry& entry) {
  const auto v2 = ParseV2(entry);
  return v2 && (v2->method() == "PUT" || v2->method() == "POST") && v2->path().starts_with("/1/");
}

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

absl::StatusOr<std::string> Translator::TranslateRequest(const etcdfilepb::Entry& entry) {
  if (entry.data().empty()) return std::string();
  if (const auto v2 = ParseV2(entry)) {
    if (v2->path() == kV2VersionPath) cluster_minor_ = MinorOf(v2->value());
    return TranslateV2(*v2);
  }
  InternalRaftRequest request;
  if (!ParseMessage(entry.data(), request)) return Malformed(entry);
  if (request.has_cluster_version_set())
    cluster_minor_ = MinorOf(request.cluster_version_set().ver());
  if (ChangesNothing(request)) return std::string();
  if (request.has_lease_grant()) {
    etcdserverpb::LeaseGrantRequest& grant = *request.mutable_adopted_lease_grant();
    grant = request.lease_grant();
    grant.set_ttl(std::max(grant.ttl(), rules_.lease_ttl_min));
    request.clear_lease_grant();
  } else if (!IsOursToo(request)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "entry ", entry.index(), " of etcd's log is of a kind that this release does not know"));
  }
  request.mutable_header()->set_etcd_minor(cluster_minor_);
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

}  // namespace bulkhead::applier
