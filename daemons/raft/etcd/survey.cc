#include "daemons/raft/etcd/survey.h"

#include <nlohmann/json.hpp>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/base/status.h"
#include "shared/etcd_files/database.h"
#include "shared/etcd_files/releases.h"

namespace bulkhead::raft::etcd {
namespace {

using nlohmann::json;

std::string TextOf(const json& object, const char* name) {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

Survey::Survey(Dialling& dialling, const Config& config, const std::string& url, Duration timeout)
    : config_(config), url_(url) {
  Client client(dialling);
  client.set_urls({url});
  members_ = client.Open({.path = "/members", .silence_max = timeout});
  version_ = client.Open({.path = "/version", .silence_max = timeout});
}

std::optional<absl::StatusOr<peerpb::Description>> Survey::Poll() const {
  if (members_ == nullptr)
    return absl::FailedPreconditionError("it cannot be dialled with these TLS flags");
  for (const HttpCall* call : {members_.get(), version_.get()}) {
    if (!call->ended()) return std::nullopt;
    if (!call->is_complete()) return call->failure();
  }
  const json versions = json::parse(version_->body(), nullptr, /*allow_exceptions=*/false);
  const uint32_t minor = etcd_files::MinorOf(TextOf(versions, "etcdcluster"));
  const std::optional<uint64_t> cluster_id =
      etcd_files::ParseMemberId(members_->Header("X-Etcd-Cluster-ID"));
  if (!cluster_id || minor == 0) return absl::UnavailableError("it has no cluster version yet");
  RETURN_IF_ERROR(etcd_files::CheckPeerRelease(TextOf(versions, "etcdserver"), minor));

  peerpb::Description description;
  description.set_protocol_version(kPeerProtocolVersion);
  description.set_cluster_id(*cluster_id);
  etcd_files::Members members;
  for (const json& each : json::parse(members_->body(), nullptr, /*allow_exceptions=*/false)) {
    const std::optional<etcd_files::Member> member = etcd_files::Member::FromJson(each.dump());
    if (!member || member->id == 0) return absl::DataLossError("its list of members is malformed");
    members.current[member->id] = *member;
    if (!member->client_urls.empty()) description.add_has_run_ids(member->id);
  }
  members.etcd_mode =
      etcd_files::ModeOf(minor, config_.LeaseTtlMin().count(), config_.max_learners);
  *description.mutable_membership() = members.ToMembership();
  return description;
}

}  // namespace bulkhead::raft::etcd
