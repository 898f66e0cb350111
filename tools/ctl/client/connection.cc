#include "tools/ctl/client/connection.h"

#include <algorithm>

#include "proto/etcd/health.pb.h"
#include "shared/dial/blocking.h"

namespace bulkhead::ctl {
namespace {

// Servers close a connection that pings more often.
constexpr Duration kKeepaliveTimeMin = std::chrono::seconds(10);
constexpr Duration kDiagnosisTimeout = std::chrono::milliseconds(200);

}  // namespace

dial::Channel ChannelTo(const Url& url, const Target& target) {
  const ConnectionFlags& flags = target.flags;
  dial::ChannelOptions options{.server_name = target.server_name,
                               .receive_bytes_max = flags.max_recv_bytes > 0
                                                        ? flags.max_recv_bytes
                                                        : dial::ChannelOptions::kUnlimited,
                               .keepalive_timeout = flags.keepalive_timeout,
                               .transparent_retries = false};
  if (url.is_secure()) options.tls = target.credentials.value().secure();
  if (flags.keepalive_time > Duration::zero())
    options.keepalive_time = std::max(flags.keepalive_time, kKeepaliveTimeMin);
  return {url.GrpcTarget(), options};
}

// gRPC gives the cause only in the status of a call.
std::string ConnectionFailure(const dial::Channel& channel) {
  grpc::health::v1::HealthCheckResponse response;
  const absl::Status status = dial::CallAndWait(channel, "/grpc.health.v1.Health/Check",
                                                {.deadline = Clock::now() + kDiagnosisTimeout},
                                                grpc::health::v1::HealthCheckRequest(), response);
  return absl::IsUnavailable(status) ? std::string(status.message()) : "no answer in time";
}

}  // namespace bulkhead::ctl
