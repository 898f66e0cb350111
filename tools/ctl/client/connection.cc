#include "tools/ctl/client/connection.h"

#include <google/protobuf/message_lite.h>
#include <grpc/grpc.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "proto/etcd/health.pb.h"

namespace bulkhead::ctl {
namespace {

// Servers close a connection that pings more often.
constexpr Duration kKeepaliveTimeMin = std::chrono::seconds(10);
constexpr Duration kDiagnosisTimeout = std::chrono::milliseconds(200);
constexpr int kReconnectMillisMin = 100;
constexpr int kReconnectMillisMax = 1000;

int Clamped(int64_t number) { return static_cast<int>(std::clamp<int64_t>(number, 1, INT32_MAX)); }

int Millis(Duration duration) {
  return Clamped(std::chrono::ceil<std::chrono::milliseconds>(duration).count());
}

gpr_timespec After(Duration wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(wait.count(), GPR_TIMESPAN));
}

class GenericStream final : public Stream {
 public:
  GenericStream(std::shared_ptr<grpc::Channel> channel, const char* method,
                const CallSetup& setup) {
    if (!setup.token.empty()) context_.AddMetadata("token", setup.token);
    if (setup.needs_leader) context_.AddMetadata("hasleader", "true");
    if (setup.deadline != TimePoint::max())
      context_.set_deadline(After(setup.deadline - Clock::now()));
    call_ = grpc::GenericStub(std::move(channel)).PrepareCall(&context_, method, &queue_);
    call_->StartCall(Begin(writing_));
  }

  ~GenericStream() override {
    if (!ended_) context_.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  void Send(const MessageLite& message, bool is_last) override {
    const grpc::Slice slice(message.SerializeAsString());
    unsent_.emplace_back(grpc::ByteBuffer(&slice, 1), is_last);
  }

  Event Read(MessageLite& message, Duration wait) override {
    const gpr_timespec deadline = After(wait);
    while (!ended_) {
      if (!writing_ && !finishing_ && can_write_ && !unsent_.empty()) WriteNext();
      if (!reading_ && !finishing_) call_->Read(&received_, Begin(reading_));
      void* tag = nullptr;
      bool ok = false;
      if (queue_.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT)
        return Event::kNothingYet;
      *static_cast<bool*>(tag) = false;
      if (tag == &writing_) {
        can_write_ = ok;
      } else if (tag == &finishing_) {
        ended_ = true;
      } else if (!ok) {
        call_->Finish(&status_, Begin(finishing_));
      } else if (grpc::ProtoBufferReader bytes(&received_);
                 message.ParseFromZeroCopyStream(&bytes)) {
        return Event::kMessage;
      } else {
        context_.TryCancel();
        status_ = {grpc::INTERNAL, "the answer is not a " + message.GetTypeName()};
        ended_ = true;
      }
    }
    return Event::kEnded;
  }

  absl::Status status() const override {
    return {static_cast<absl::StatusCode>(status_.error_code()), status_.error_message()};
  }

 private:
  // An operation's tag is the flag that says it is under way.
  static void* Begin(bool& flag) {
    flag = true;
    return &flag;
  }

  void WriteNext() {
    grpc::WriteOptions options;
    if (unsent_.front().second) options.set_last_message();
    call_->Write(unsent_.front().first, options, Begin(writing_));
    unsent_.pop_front();
  }

  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  std::deque<std::pair<grpc::ByteBuffer, bool>> unsent_;
  grpc::ByteBuffer received_;
  grpc::Status status_;
  bool writing_ = false;
  bool reading_ = false;
  bool finishing_ = false;
  bool can_write_ = true;
  bool ended_ = false;
};

}  // namespace

Connection::Connection(const Url& url, const ConnectionFlags& flags,
                       const std::optional<dial::Credentials>& credentials,
                       const std::string& server_name) {
  // Never undone: shutting gRPC down with the last channel sleeps while its threads end.
  grpc_init();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(flags.max_recv_bytes > 0 ? Clamped(flags.max_recv_bytes) : -1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMillisMin);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMillisMax);
  if (flags.keepalive_time > Duration::zero()) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS,
                     Millis(std::max(flags.keepalive_time, kKeepaliveTimeMin)));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Millis(flags.keepalive_timeout));
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  if (!server_name.empty()) arguments.SetSslTargetNameOverride(server_name);
  channel_ = grpc::CreateCustomChannel(
      url.GrpcTarget(),
      url.is_secure() ? credentials.value().secure() : grpc::InsecureChannelCredentials(),
      arguments);
}

Connection::State Connection::Connect(Duration wait) const {
  grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/true);
  if (state != GRPC_CHANNEL_READY && channel_->WaitForStateChange(state, After(wait)))
    state = channel_->GetState(/*try_to_connect=*/true);
  if (state == GRPC_CHANNEL_READY) return State::kReady;
  return state == GRPC_CHANNEL_TRANSIENT_FAILURE ? State::kFailed : State::kConnecting;
}

// Only a call can tell.
std::string Connection::WhyNotConnected() const {
  const auto stream =
      Start("/grpc.health.v1.Health/Check", {.deadline = Clock::now() + kDiagnosisTimeout});
  stream->Send(grpc::health::v1::HealthCheckRequest(), /*is_last=*/true);
  grpc::health::v1::HealthCheckResponse response;
  while (stream->Read(response, kDiagnosisTimeout) != Stream::Event::kEnded) {
  }
  const absl::Status status = stream->status();
  return absl::IsUnavailable(status) ? std::string(status.message()) : "no answer in time";
}

std::unique_ptr<Stream> Connection::Start(const char* method, const CallSetup& setup) const {
  return std::make_unique<GenericStream>(channel_, method, setup);
}

}  // namespace bulkhead::ctl
