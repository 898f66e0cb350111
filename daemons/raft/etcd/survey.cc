#include "daemons/raft/etcd/survey.h"

#include <nlohmann/json.hpp>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/base/status.h"
#include "shared/etcd_files/members.h"
#include "shared/etcd_files/releases.h"

namespace bulkhead::raft::etcd {

Survey::Survey(Dialling& dialling, const Config& config, const std::string& url, Duration timeout)
    : config_(config), url_(url), timeout_(timeout), client_(dialling) {
  client_.set_urls({url});
  probe_ =
      client_.Open({.path = std::string(etcd_files::kRaftMessagePath), .silence_max = timeout});
}

// Our own protocol also gives the better account of a failure, unless that is silence.
bool Survey::is_not_etcd() const {
  return probe_ == nullptr || (probe_->ended() && !absl::IsDeadlineExceeded(probe_->failure()) &&
                               probe_->status() != etcd_files::kEtcdsAnswerToRaftGet);
}

std::optional<absl::StatusOr<peerpb::Description>> Survey::Poll() {
  if (!probe_->ended()) return std::nullopt;
  if (!probe_->is_complete()) return probe_->failure();
  if (members_ == nullptr) {
    members_ = client_.Open({.path = "/members", .silence_max = timeout_});
    version_ = client_.Open({.path = "/version", .silence_max = timeout_});
  }
  for (const HttpCall* call : {members_.get(), version_.get()}) {
    if (!call->ended()) return std::nullopt;
    if (!call->is_complete()) return call->failure();
  }
  const auto versions = etcd_files::PeerVersions::Parse(version_->body());
  const std::optional<uint64_t> cluster_id =
      etcd_files::ParseMemberId(members_->Header("X-Etcd-Cluster-ID"));
  if (!cluster_id) return absl::UnavailableError("it names no cluster");
  RETURN_IF_ERROR(etcd_files::CheckPeerRelease(versions.server, versions.minor));

  peerpb::Description description;
  description.set_protocol_version(kPeerProtocolVersion);
  description.set_cluster_id(*cluster_id);
  etcd_files::Members members;
  for (const nlohmann::json& each :
       nlohmann::json::parse(members_->body(), nullptr, /*allow_exceptions=*/false)) {
    const std::optional<etcd_files::Member> member = etcd_files::Member::FromJson(each.dump());
    if (!member || member->id == 0) return absl::DataLossError("its list of members is malformed");
    members.current[member->id] = *member;
    if (!member->client_urls.empty()) description.add_has_run_ids(member->id);
  }
  members.etcd_mode =
      etcd_files::ModeOf(versions.minor, config_.LeaseTtlMin().count(), config_.max_learners);
  *description.mutable_membership() = members.ToMembership();
  return description;
}

}  // namespace bulkhead::raft::etcd
