// The command that renews leases.

#include "proto/etcd/lease.pb.h"
#include "shared/base/status.h"
#include "tools/bench/checks.h"
#include "tools/bench/commands.h"
#include "tools/bench/engine.h"

namespace bulkhead::bench {
namespace {

constexpr Method kGrant{"/etcdserverpb.Lease/LeaseGrant"};
constexpr Method kRevoke{"/etcdserverpb.Lease/LeaseRevoke"};
constexpr Method kKeepAlive{.path = "/etcdserverpb.Lease/LeaseKeepAlive", .is_stream = true};

// Long enough for a slow --rate. The leases of a run that is killed hold no keys.
constexpr int64_t kTtlSeconds = 3600;

class KeepAliveScript final : public Script {
 public:
  explicit KeepAliveScript(int64_t lease) { request_.set_id(lease); }

  const Message& Request(uint64_t) override { return request_; }
  Message& response() override { return response_; }

  absl::Status Check() override {
    if (response_.id() != request_.id()) return WrongAnswer("another lease was renewed");
    if (response_.ttl() != kTtlSeconds) return WrongAnswer("a lease did not get its full time");
    return absl::OkStatus();
  }

 private:
  etcdserverpb::LeaseKeepAliveRequest request_;
  etcdserverpb::LeaseKeepAliveResponse response_;
};

absl::Status RevokeAll(const Cluster& cluster, const std::vector<int64_t>& leases) {
  etcdserverpb::LeaseRevokeRequest request;
  etcdserverpb::LeaseRevokeResponse response;
  for (const int64_t lease : leases) {
    request.set_id(lease);
    RETURN_IF_ERROR(cluster.Call(kRevoke, request, response));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> RunLeaseKeepAlive(const Options& options, const Cluster& cluster) {
  etcdserverpb::LeaseGrantRequest request;
  request.set_ttl(kTtlSeconds);
  std::vector<int64_t> leases;
  while (leases.size() < options.clients) {
    etcdserverpb::LeaseGrantResponse response;
    RETURN_IF_ERROR(While("granting a lease", cluster.Call(kGrant, request, response)));
    leases.push_back(response.id());
  }

  Engine engine(options, cluster, {"lease-keepalive"});
  engine.AddClients(kKeepAlive,
                    [&](size_t i) { return std::make_unique<KeepAliveScript>(leases[i]); });
  engine.RunPhase("lease-keepalive", options.total);
  Report report = engine.MakeReport();
  report.AddProblem(While("revoking a lease", RevokeAll(cluster, leases)));
  return report;
}

}  // namespace bulkhead::bench
