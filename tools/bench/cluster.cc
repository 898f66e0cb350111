#include "tools/bench/cluster.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include "proto/etcd/auth.pb.h"
#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/base/flag_text.h"
#include "shared/base/status.h"
#include "shared/base/url.h"
#include "shared/dial/credentials.h"
#include "shared/dial/grpc_log.h"

namespace bulkhead::bench {
namespace {

constexpr Method kAuthenticate{"/etcdserverpb.Auth/Authenticate"};
constexpr Method kMemberList{"/etcdserverpb.Cluster/MemberList"};
constexpr Method kStatus{"/etcdserverpb.Maintenance/Status"};

}  // namespace

absl::Status While(const std::string& doing, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(doing, ": ", status.message())};
}

absl::StatusOr<Cluster> Cluster::Connect(const Options& options) {
  Cluster cluster(options);
  dial::QuietenGrpc();
  const auto tls = dial::Credentials::Read({options.cert, options.private_key, options.cacert});
  RETURN_IF_ERROR(tls.status());
  cluster.credentials_.tls = tls->secure();
  if (!options.user.empty()) RETURN_IF_ERROR(While("logging in", cluster.LogIn()));

  std::vector<std::string> endpoints = options.endpoints;
  if (options.target_leader) {
    const absl::StatusOr<std::string> leader = cluster.FindLeader();
    RETURN_IF_ERROR(While("finding the leader", leader.status()));
    endpoints = {*leader};
  }
  for (size_t i = 0; i < options.conns; ++i) {
    auto connection = cluster.StartDialing(endpoints[i % endpoints.size()]);
    RETURN_IF_ERROR(connection.status());
    cluster.connections_.push_back(*std::move(connection));
  }
  for (size_t i = 0; i < options.conns; ++i) {
    RETURN_IF_ERROR(cluster.FinishDialing(endpoints[i % endpoints.size()], cluster.connection(i)));
  }
  return cluster;
}

absl::Status Cluster::Call(Method method, const Message& request, Message& response) const {
  return connection(0).Call(method, request, response, options_.request_timeout);
}

absl::StatusOr<std::unique_ptr<Connection>> Cluster::Dial(const std::string& endpoint) const {
  auto connection = StartDialing(endpoint);
  if (connection.ok()) RETURN_IF_ERROR(FinishDialing(endpoint, **connection));
  return connection;
}

absl::StatusOr<std::unique_ptr<Connection>> Cluster::StartDialing(
    const std::string& endpoint) const {
  const bool has_tls_files = !options_.cacert.empty() || !options_.cert.empty();
  const absl::StatusOr<Url> url = Url::Parse(WithScheme(endpoint, has_tls_files));
  RETURN_IF_ERROR(While("--endpoints", url.status()));
  Credentials credentials = credentials_;
  if (!url->is_secure()) credentials.tls = nullptr;
  return std::make_unique<Connection>(url->GrpcTarget(), credentials);
}

absl::Status Cluster::FinishDialing(const std::string& endpoint, Connection& connection) const {
  if (connection.WaitUntilConnected(options_.dial_timeout)) return absl::OkStatus();
  // Only a call reveals why the connection failed.
  etcdserverpb::StatusResponse response;
  return While("connecting to " + endpoint, connection.Call(kStatus, etcdserverpb::StatusRequest(),
                                                            response, std::chrono::seconds(1)));
}

absl::Status Cluster::LogIn() {
  etcdserverpb::AuthenticateRequest request;
  const size_t colon = options_.user.find(':');
  request.set_name(options_.user.substr(0, colon));
  const char* password =
      colon == std::string::npos ? getpass("Password: ") : &options_.user[colon + 1];
  if (password == nullptr) return absl::InvalidArgumentError("no password was given");
  request.set_password(password);

  const auto connection = Dial(options_.endpoints[0]);
  RETURN_IF_ERROR(connection.status());
  etcdserverpb::AuthenticateResponse response;
  RETURN_IF_ERROR((*connection)->Call(kAuthenticate, request, response, options_.request_timeout));
  credentials_.token = response.token();
  return absl::OkStatus();
}

// Prefers an endpoint from --endpoints, since the leader's advertised URL may be unreachable from
// here.
absl::StatusOr<std::string> Cluster::FindLeader() const {
  const Duration timeout = options_.request_timeout;
  etcdserverpb::StatusResponse status;
  etcdserverpb::MemberListResponse list;
  for (const std::string& endpoint : options_.endpoints) {
    const auto connection = Dial(endpoint);
    RETURN_IF_ERROR(connection.status());
    RETURN_IF_ERROR((*connection)->Call(kStatus, etcdserverpb::StatusRequest(), status, timeout));
    if (status.leader() == status.header().member_id()) return endpoint;
    RETURN_IF_ERROR(
        (*connection)->Call(kMemberList, etcdserverpb::MemberListRequest(), list, timeout));
  }
  for (const etcdserverpb::Member& member : list.members()) {
    if (member.id() == status.leader() && member.clienturls_size() > 0) return member.clienturls(0);
  }
  return absl::UnavailableError("the cluster has none");
}

}  // namespace bulkhead::bench
