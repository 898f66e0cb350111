#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "shared/base/time.h"

namespace grpc {
class Channel;
class ChannelCredentials;
}  // namespace grpc

// gRPC C++ as the tools and proxies use it: a Channel to a server, a Call on it, and a Queue that
// runs the call's callbacks. blocking.h hides the last two. These headers include none of gRPC's,
// which are slow to compile.
namespace bulkhead::dial {

struct ChannelOptions {
  static constexpr int64_t kUnlimited = -1;

  std::shared_ptr<grpc::ChannelCredentials> tls{};  // From Credentials. Null for no TLS.
  std::string server_name{};  // What the certificate must be for, if not the target's host.
  std::string authority{};    // What requests call the server, if not the target.
  std::string http_proxy{};   // A URL. gRPC's own variables, such as http_proxy, are ignored.

  int64_t send_bytes_max = kUnlimited;
  int64_t receive_bytes_max = 4 << 20;
  // What the server may send on a stream that is not being read. With 0, gRPC adapts it.
  int stream_window_bytes = 0;

  Duration reconnect_delay_max = std::chrono::seconds(1);
  Duration dns_lookup_interval_min = std::chrono::seconds(30);
  Duration keepalive_time{};  // Zero for no pings.
  Duration keepalive_timeout{};
  bool keepalive_without_calls = false;

  // Lets gRPC resend a call that the server is known not to have begun.
  bool transparent_retries = true;
  // Leaves out gRPC's optional work on each call, which includes its deadline timer.
  bool minimal_stack = false;
};

// A connection to one server, which no other Channel shares. It is made when first asked for, and
// again after a failure. Thread-safe. A copy refers to the same connection.
class Channel {
 public:
  enum class State : uint8_t { kReady, kConnecting, kFailed };

  // `target` is in gRPC's syntax, as from Url::GrpcTarget.
  Channel(const std::string& target, const ChannelOptions& options);

  // Starts to connect if need be, and does not wait.
  State Connect() const;
  // The same, but unless it is ready, waits until its state changes or `deadline` passes.
  State AwaitChange(TimePoint deadline) const;
  // The same, but waits until the attempt succeeds or fails, or `deadline` passes.
  State AwaitAttempt(TimePoint deadline) const;

 private:
  friend class Call;

  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace bulkhead::dial
