#include "shared/dial/channel.h"

#include <absl/synchronization/mutex.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>

#include <algorithm>

#include "shared/dial/grpc_time.h"

namespace bulkhead::dial {
namespace {

constexpr Duration kFirstReconnectDelay = std::chrono::milliseconds(100);

int Positive(int64_t number) { return static_cast<int>(std::clamp<int64_t>(number, 1, INT32_MAX)); }

int Millis(Duration duration) {
  return Positive(std::chrono::ceil<std::chrono::milliseconds>(duration).count());
}

int SizeLimit(int64_t bytes) { return bytes == ChannelOptions::kUnlimited ? -1 : Positive(bytes); }

grpc::ChannelArguments ArgumentsFor(const ChannelOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (!options.server_name.empty()) arguments.SetSslTargetNameOverride(options.server_name);
  if (!options.authority.empty())
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, options.authority);
  // By default gRPC would follow http_proxy, even to loopback.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, options.http_proxy.empty() ? 0 : 1);
  if (!options.http_proxy.empty()) arguments.SetString(GRPC_ARG_HTTP_PROXY, options.http_proxy);

  arguments.SetMaxSendMessageSize(SizeLimit(options.send_bytes_max));
  arguments.SetMaxReceiveMessageSize(SizeLimit(options.receive_bytes_max));
  if (options.stream_window_bytes > 0) {
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, options.stream_window_bytes);
  }

  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, Millis(kFirstReconnectDelay));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, Millis(options.reconnect_delay_max));
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS,
                   Millis(options.dns_lookup_interval_min));
  if (options.keepalive_time > Duration::zero()) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, Millis(options.keepalive_time));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Millis(options.keepalive_timeout));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, options.keepalive_without_calls);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }

  if (!options.transparent_retries) arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (options.minimal_stack) arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  return arguments;
}

Channel::State StateOf(grpc_connectivity_state state) {
  if (state == GRPC_CHANNEL_READY) return Channel::State::kReady;
  return state == GRPC_CHANNEL_TRANSIENT_FAILURE ? Channel::State::kFailed
                                                 : Channel::State::kConnecting;
}

}  // namespace

Channel::Channel(const std::string& target, const ChannelOptions& options) {
  // Debian builds Abseil with its debugging aids, which track the order of every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Never undone: shutting gRPC down with the last channel sleeps while its threads end.
  grpc_init();
  channel_ = grpc::CreateCustomChannel(
      target, options.tls ? options.tls : grpc::InsecureChannelCredentials(),
      ArgumentsFor(options));
}

Channel::State Channel::Connect() const {
  return StateOf(channel_->GetState(/*try_to_connect=*/true));
}

Channel::State Channel::AwaitChange(TimePoint deadline) const {
  const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
  if (state != GRPC_CHANNEL_READY && channel_->WaitForStateChange(state, ToGrpcTime(deadline)))
    return Connect();
  return StateOf(state);
}

Channel::State Channel::AwaitAttempt(TimePoint deadline) const {
  grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
  while (StateOf(state) == State::kConnecting &&
         channel_->WaitForStateChange(state, ToGrpcTime(deadline)))
    state = channel_->GetState(/*try_to_connect=*/true);
  return StateOf(state);
}

}  // namespace bulkhead::dial
