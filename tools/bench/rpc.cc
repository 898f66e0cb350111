#include "tools/bench/rpc.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <optional>
#include <utility>
#include <vector>

#include "shared/base/check.h"

namespace bulkhead::bench {

struct Connection::State {
  std::shared_ptr<grpc::Channel> channel;
  grpc::TemplatedGenericStub<Message, Message> stub;
  std::string token;
};

namespace {

constexpr Duration kTickInterval = std::chrono::milliseconds(250);

gpr_timespec After(Duration delay) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(delay.count(), GPR_TIMESPAN));
}

gpr_timespec Deadline(Duration timeout) {
  return timeout == Duration() ? gpr_inf_future(GPR_CLOCK_MONOTONIC) : After(timeout);
}

std::shared_ptr<grpc::Channel> Dial(const std::string& target, const Credentials& credentials) {
  // Debian's Abseil tracks the order of every lock that gRPC takes, unless told not to.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetMaxReceiveMessageSize(-1);
  // Each of these features costs time on every call.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  const auto security = credentials.tls ? credentials.tls : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(target, security, arguments);
}

// The completion queue, and a count of the operations that it has yet to complete.
class Completions {
 public:
  using Handler = std::function<void(bool ok)>;

  ~Completions() {
    queue_.Shutdown();
    void* tag = nullptr;
    bool ok = false;
    CHECK(!queue_.Next(&tag, &ok));
  }

  grpc::CompletionQueue* queue() { return &queue_; }
  bool is_idle() const { return pending_ == 0; }

  // The tag for an operation that is about to start.
  void* Tag(Handler& handler) {
    ++pending_;
    return &handler;
  }

  void HandleOne(gpr_timespec deadline) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return;
    --pending_;
    (*static_cast<Handler*>(tag))(ok);
  }

 private:
  grpc::CompletionQueue queue_;
  size_t pending_ = 0;
};

class BaseRpc : public Rpc {
 public:
  BaseRpc(Completions& completions, Connection& connection, Method method, Done done)
      : completions_(completions),
        connection_(connection.state()),
        path_(method.path),
        done_(std::move(done)) {}

  void Cancel(const absl::Status& reason) final {
    if (!is_busy_ || !cancel_reason_.ok()) return;
    cancel_reason_ = reason;
    context_->TryCancel();
  }

  // Counts in ticks, so that an exchange need not read the clock.
  void Tick(int64_t ticks_allowed) {
    if (is_busy_ && is_timed_ && ++ticks_ > ticks_allowed) Cancel(TimedOut());
  }

 protected:
  void Begin(bool is_timed) {
    CHECK(!is_busy_);
    is_busy_ = true;
    is_timed_ = is_timed;
    ticks_ = 0;
  }

  grpc::ClientContext* NewContext() {
    cancel_reason_ = absl::OkStatus();
    context_.emplace();
    if (!connection_.token.empty()) context_->AddMetadata("token", connection_.token);
    return &*context_;
  }

  void End(const grpc::Status& status) {
    is_busy_ = false;
    if (status.ok()) return done_(absl::OkStatus());
    if (!cancel_reason_.ok()) return done_(absl::Status(cancel_reason_));
    done_({static_cast<absl::StatusCode>(status.error_code()), status.error_message()});
  }

  Completions& completions_;
  Connection::State& connection_;
  const std::string path_;
  grpc::Status status_;

 private:
  const Done done_;
  std::optional<grpc::ClientContext> context_;
  absl::Status cancel_reason_;
  bool is_busy_ = false;
  bool is_timed_ = false;
  int64_t ticks_ = 0;
};

class UnaryRpc final : public BaseRpc {
 public:
  using BaseRpc::BaseRpc;

  void Start(const Message* request, Message& response) override {
    Begin(true);
    // The reader lives in the call's arena, which the context owns.
    const auto reader =
        connection_.stub.PrepareUnaryCall(NewContext(), path_, *request, completions_.queue());
    reader->StartCall();
    reader->Finish(&response, &status_, completions_.Tag(finished_));
  }

 private:
  Completions::Handler finished_ = [this](bool) { End(status_); };
};

class StreamRpc final : public BaseRpc {
 public:
  using BaseRpc::BaseRpc;

  void Start(const Message* request, Message& response) override {
    Begin(request != nullptr);
    request_ = request;
    response_ = &response;
    if (stream_ != nullptr) return Exchange();
    stream_ = connection_.stub.PrepareCall(NewContext(), path_, completions_.queue());
    stream_->StartCall(completions_.Tag(opened_));
  }

 private:
  void Exchange() {
    steps_left_ = request_ == nullptr ? 1 : 2;
    if (request_ != nullptr) stream_->Write(*request_, completions_.Tag(written_));
    stream_->Read(response_, completions_.Tag(read_));
  }

  void Step() {
    if (--steps_left_ > 0) return;
    has_response_ ? End(grpc::Status::OK) : Close();
  }

  void Close() { stream_->Finish(&status_, completions_.Tag(closed_)); }

  std::unique_ptr<grpc::ClientAsyncReaderWriter<Message, Message>> stream_;
  const Message* request_ = nullptr;
  Message* response_ = nullptr;
  int steps_left_ = 0;
  bool has_response_ = false;

  Completions::Handler opened_ = [this](bool ok) { ok ? Exchange() : Close(); };
  // If the write fails, so will a read.
  Completions::Handler written_ = [this](bool) { Step(); };
  Completions::Handler read_ = [this](bool ok) {
    has_response_ = ok;
    Step();
  };
  Completions::Handler closed_ = [this](bool) {
    stream_.reset();
    End(status_.ok() ? grpc::Status(grpc::UNAVAILABLE, "the server ended the stream") : status_);
  };
};

class AlarmTimer final : public Timer {
 public:
  AlarmTimer(Completions& completions, std::function<void()> fired)
      : completions_(completions), fired_([fired = std::move(fired)](bool) { fired(); }) {}

  void Start(Duration delay) override {
    alarm_.emplace().Set(completions_.queue(), After(delay), completions_.Tag(fired_));
  }

 private:
  Completions& completions_;
  Completions::Handler fired_;
  std::optional<grpc::Alarm> alarm_;
};

class GrpcQueue final : public Queue {
 public:
  explicit GrpcQueue(Duration timeout)
      : ticks_allowed_(timeout == Duration()
                           ? INT64_MAX
                           : (timeout + kTickInterval - Duration(1)) / kTickInterval) {}

  Rpc& NewRpc(Connection& connection, Method method, Rpc::Done done) override {
    if (method.is_stream) {
      rpcs_.push_back(std::make_unique<StreamRpc>(completions_, connection, method, done));
    } else {
      rpcs_.push_back(std::make_unique<UnaryRpc>(completions_, connection, method, done));
    }
    return *rpcs_.back();
  }

  Timer& NewTimer(std::function<void()> fired) override {
    return *timers_.emplace_back(std::make_unique<AlarmTimer>(completions_, std::move(fired)));
  }

  void OnTick(std::function<void(TimePoint)> tick) override { ticks_.push_back(std::move(tick)); }

  void Run() override {
    while (!completions_.is_idle()) {
      const TimePoint next_tick = Clock::now() + kTickInterval;
      const gpr_timespec deadline = After(kTickInterval);
      while (!completions_.is_idle() && Clock::now() < next_tick) completions_.HandleOne(deadline);
      for (const auto& rpc : rpcs_) rpc->Tick(ticks_allowed_);
      for (const auto& tick : ticks_) tick(next_tick);
    }
  }

 private:
  const int64_t ticks_allowed_;
  Completions completions_;
  std::vector<std::unique_ptr<BaseRpc>> rpcs_;
  std::vector<std::unique_ptr<AlarmTimer>> timers_;
  std::vector<std::function<void(TimePoint)>> ticks_;
};

}  // namespace

const absl::Status& TimedOut() {
  static const absl::Status kStatus = absl::DeadlineExceededError("no answer in time");
  return kStatus;
}

Connection::Connection(const std::string& target, const Credentials& credentials) {
  const std::shared_ptr<grpc::Channel> channel = Dial(target, credentials);
  channel->GetState(/*try_to_connect=*/true);
  state_ = std::make_unique<State>(State{
      .channel = channel, .stub = decltype(State::stub)(channel), .token = credentials.token});
}

Connection::~Connection() = default;

bool Connection::WaitUntilConnected(Duration timeout) {
  return state_->channel->WaitForConnected(Deadline(timeout));
}

absl::Status Connection::Call(Method method, const Message& request, Message& response,
                              Duration timeout) {
  absl::Status result;
  GrpcQueue queue(timeout);
  queue.NewRpc(*this, method, [&](const absl::Status& status) { result = status; })
      .Start(&request, response);
  queue.Run();
  return result;
}

std::unique_ptr<Queue> Queue::Create(Duration timeout) {
  return std::make_unique<GrpcQueue>(timeout);
}

}  // namespace bulkhead::bench
