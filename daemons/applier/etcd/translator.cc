#include "daemons/applier/etcd/translator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/entries.h"

namespace bulkhead::applier {
namespace {

using etcd_files::MinorOf;
using etcd_files::ParseV2;
using etcd_files::TranslateV2;
using etcdserverpb::InternalRaftRequest;

absl::Status Unusable(const etcdfilepb::Entry& entry, absl::string_view why) {
  return absl::DataLossError(absl::StrCat("entry ", entry.index(), " of etcd's log ", why));
}

constexpr std::string_view kV2VersionPath = "/0/version";

// Patch releases added checks of nested transactions, and of a put's lease and `prev_kv`.
bool GainedChecks(const etcdserverpb::TxnRequest& request, bool has_user) {
  const auto gained = [has_user](const etcdserverpb::RequestOp& op) {
    const etcdserverpb::PutRequest& put = op.request_put();
    return op.has_request_txn() || (has_user && (put.lease() != 0 || put.prev_kv()));
  };
  return std::ranges::any_of(request.success(), gained) ||
         std::ranges::any_of(request.failure(), gained);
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

std::optional<uint32_t> Translator::MinorSetBy(const etcdfilepb::Entry& entry) {
  if (const auto v2 = ParseV2(entry); v2 && v2->path() == kV2VersionPath)
    return MinorOf(v2->value());
  InternalRaftRequest request;
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE || !ParseMessage(entry.data(), request) ||
      !request.has_cluster_version_set())
    return std::nullopt;
  return MinorOf(request.cluster_version_set().ver());
}

bool Translator::IsAmbiguous(const etcdfilepb::Entry& entry, uint32_t cluster_minor) {
  if (const auto v2 = ParseV2(entry)) return v2->path() == kV2VersionPath;
  InternalRaftRequest request;
  // An entry that Bulkhead proposed has reached only late patch releases.
  if (entry.type() == etcdfilepb::Entry::CONF_CHANGE || !ParseMessage(entry.data(), request) ||
      request.has_etcd_mode())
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
  offlinepb::LogRecord::Entry ours;
  ours.set_index(entry.index());
  ours.set_term(entry.term());
  if (members_.etcd_mode) {
    absl::StatusOr<etcd_files::OurEntry> kept = etcd_files::FromEtcd(entry, members_);
    if (!kept.ok()) return Unusable(entry, kept.status().message());
    ours.set_is_membership(kept->is_membership);
    ours.set_payload(std::move(kept->payload));
    return ours;
  }
  const bool is_change = entry.type() == etcdfilepb::Entry::CONF_CHANGE;
  absl::StatusOr<std::string> payload =
      is_change ? TranslateChange(entry) : TranslateRequest(entry);
  RETURN_IF_ERROR(payload.status());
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
  if (!ParseMessage(entry.data(), request)) return Unusable(entry, "cannot be parsed");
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
  const auto change = members_.Apply(entry.data(), rules_.learners_max);
  if (!change.ok()) return Unusable(entry, change.status().message());
  return *change ? (*change)->SerializeAsString() : "";
}

}  // namespace bulkhead::applier
