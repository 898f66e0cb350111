#include "tools/bench/rpc.h"

#include <absl/synchronization/mutex.h>

#include <utility>

#include "shared/base/check.h"

namespace bulkhead::bench {
namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(250);

dial::Channel Dial(const std::string& target, const Credentials& credentials) {
  // Debian's Abseil tracks the order of every lock that gRPC takes, unless told not to.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return {target,
          {.tls = credentials.tls,
           .receive_bytes_max = dial::ChannelOptions::kUnlimited,
           .reconnect_delay_max = std::chrono::milliseconds(200),
           .transparent_retries = false,
           .minimal_stack = true}};
}

}  // namespace

Connection::Connection(const std::string& target, const Credentials& credentials)
    : channel_(Dial(target, credentials)), token_(credentials.token) {
  channel_.Connect();
}

bool Connection::WaitUntilConnected(Duration timeout) const {
  const TimePoint deadline = timeout == Duration() ? TimePoint::max() : Clock::now() + timeout;
  while (channel_.AwaitChange(deadline) != dial::Channel::State::kReady) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

absl::Status Connection::Call(Method method, const Message& request, Message& response,
                              Duration timeout) const {
  absl::Status result;
  Loop loop(timeout);
  loop.NewRpc(*this, method, [&](const absl::Status& status) { result = status; })
      .Start(&request, response);
  loop.Run();
  return result;
}

Rpc::Rpc(dial::Queue& queue, const Connection& connection, Method method, Done done)
    : queue_(queue),
      connection_(connection),
      path_(method.path),
      is_stream_(method.is_stream),
      done_(std::move(done)) {}

void Rpc::Start(const Message* request, Message& response) {
  CHECK(response_ == nullptr);
  response_ = &response;
  is_timed_ = request != nullptr;
  timed_out_ = false;
  ticks_ = 0;
  if (is_stream_) {
    if (!call_.active()) OpenStream();
    if (request != nullptr) call_.Write(*request);
    return call_.PauseReading(false);
  }
  call_.PrepareUnary(connection_.call_options(),
                     [this](const absl::Status& status, dial::Response& received) {
                       End(status.ok() ? received.ParseInto(*response_) : status);
                     });
  call_.Start(connection_.channel(), path_, queue_, *request);
}

void Rpc::OpenStream() {
  const auto on_message = [this](dial::Response& received) {
    // Between exchanges no read is pending, so that the loop can become idle.
    call_.PauseReading(true);
    const absl::Status parsed = received.ParseInto(*response_);
    parsed.ok() ? End(parsed) : call_.Abort(parsed);
  };
  const auto on_end = [this](const absl::Status& status) {
    End(status.ok() ? absl::UnavailableError("the server ended the stream") : status);
  };
  call_.PrepareStream(connection_.call_options(), on_message, on_end);
  call_.Start(connection_.channel(), path_, queue_);
}

void Rpc::Cancel(const absl::Status& reason) {
  if (response_ != nullptr) call_.Abort(reason);
}

void Rpc::Tick(int64_t ticks_allowed) {
  if (response_ == nullptr || !is_timed_ || ++ticks_ <= ticks_allowed) return;
  timed_out_ = true;
  Cancel(absl::DeadlineExceededError("no answer in time"));
}

void Rpc::End(const absl::Status& status) {
  response_ = nullptr;
  done_(status);
}

Loop::Loop(Duration timeout)
    : ticks_allowed_(timeout == Duration()
                         ? INT64_MAX
                         : (timeout + kTickInterval - Duration(1)) / kTickInterval) {}

Rpc& Loop::NewRpc(const Connection& connection, Method method, Rpc::Done done) {
  return rpcs_.emplace_back(queue_, connection, method, std::move(done));
}

dial::Timer& Loop::NewTimer(std::function<void()> on_fire) {
  return timers_.emplace_back(queue_, std::move(on_fire));
}

void Loop::OnTick(std::function<void(TimePoint)> tick) {
  tick_callbacks_.push_back(std::move(tick));
}

void Loop::Run() {
  while (!queue_.is_idle()) {
    const TimePoint next_tick = Clock::now() + kTickInterval;
    queue_.RunUntilIdle(next_tick);
    for (Rpc& rpc : rpcs_) rpc.Tick(ticks_allowed_);
    for (const auto& tick : tick_callbacks_) tick(next_tick);
  }
}

}  // namespace bulkhead::bench
