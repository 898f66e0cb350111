#include "shared/dial/call.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <list>
#include <utility>

#include "shared/base/check.h"
#include "shared/dial/grpc_time.h"

namespace bulkhead::dial {

// Lives until gRPC has completed its operations, which may be after the Call has gone.
class Call::State final : public std::enable_shared_from_this<State>, private Response {
 public:
  State(const CallOptions& options, Done done, OnMessage on_message, OnEnd on_end)
      : done_(std::move(done)), on_message_(std::move(on_message)), on_end_(std::move(on_end)) {
    if (options.token) context_.AddMetadata("token", std::string(*options.token));
    if (options.requires_leader) context_.AddMetadata("hasleader", "true");
    // The mark of etcd's JSON gateway, whose certificate neither etcd nor Bulkhead takes for a
    // user.
    if (options.is_relayed) context_.AddMetadata("grpcgateway-accept", "application/grpc");
    if (options.waits_for_server) context_.set_wait_for_ready(true);
    if (options.deadline != TimePoint::max()) context_.set_deadline(ToGrpcTime(options.deadline));
  }

  bool is_over() const { return is_over_; }
  bool has_unsent() const { return !unsent_.empty(); }

  void Start(const std::shared_ptr<grpc::Channel>& channel, const std::string& path, Queue& queue) {
    if (done_) {
      CHECK(unsent_.size() == 1);
      return StartUnary(channel, path, queue, unsent_.front());
    }
    CHECK(queue_ == nullptr);
    queue_ = &queue;
    stream_ = grpc::GenericStub(channel).PrepareCall(&context_, path, queue.queue_.get());
    stream_->StartCall(Then(outbound_, &State::OnStarted));
  }

  template <typename Request>
  void StartUnary(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                  Queue& queue, const Request& request) {
    CHECK(done_ != nullptr);
    CHECK(queue_ == nullptr);
    queue_ = &queue;
    grpc::TemplatedGenericStub<Request, grpc::ByteBuffer> stub(channel);
    // The reader lives in the call's arena, which the context owns.
    const auto reader = stub.PrepareUnaryCall(&context_, path, request, queue.queue_.get());
    reader->StartCall();
    reader->Finish(&received_, &status_, Then(inbound_, &State::OnFinished));
  }

  // `fill` puts the message in the buffer that it is given.
  void Write(const auto& fill, bool is_last) {
    fill(unsent_.emplace_back());
    half_closing_ = is_last;
    Advance();
  }

  void PauseReading(bool paused) {
    paused_ = paused;
    Advance();
  }

  void Cancel() {
    is_over_ = true;
    context_.TryCancel();
  }

  void End(const absl::Status& status) {
    is_over_ = true;
    done_ ? done_(status, *this) : on_end_(status);
  }

 private:
  using Handler = void (State::*)(bool ok);

  // An operation in progress, which keeps the call's state alive.
  struct Step final : Operation {
    void OnComplete(bool ok) override {
      const std::shared_ptr<State> state = std::move(owner);
      if (!state->is_over_) ((*state).*handler)(ok);
    }

    std::shared_ptr<State> owner;
    Handler handler = nullptr;
  };

  // Returns gRPC's tag for an operation, after which `handler` runs.
  void* Then(Step& step, Handler handler) {
    step.owner = shared_from_this();
    step.handler = handler;
    return queue_->Begin(step);
  }

  // gRPC allows a stream one write and one read at a time.
  void Advance() {
    if (is_over_ || !is_open_) return;
    if (!writing_ && !unsent_.empty()) {
      writing_ = true;
      grpc::WriteOptions options;
      if (half_closing_ && unsent_.size() == 1) options.set_last_message();
      stream_->Write(unsent_.front(), options, Then(outbound_, &State::OnWritten));
    }
    if (!reading_ && !paused_) {
      reading_ = true;
      stream_->Read(&received_, Then(inbound_, &State::OnRead));
    }
  }

  void Finish() {
    is_open_ = false;
    stream_->Finish(&status_, Then(inbound_, &State::OnFinished));
  }

  void OnStarted(bool ok) {
    if (!ok) return Finish();
    is_open_ = true;
    Advance();
  }

  void OnWritten(bool ok) {
    if (!ok) return;  // The stream is broken, and the next read will find out why.
    writing_ = false;
    unsent_.pop_front();
    Advance();
  }

  void OnRead(bool ok) {
    if (!ok) return Finish();
    on_message_(*this);
    ReleaseResponse();
    reading_ = false;
    Advance();
  }

  void OnFinished(bool /*ok*/) {
    End({static_cast<absl::StatusCode>(status_.error_code()), status_.error_message()});
    // The Call may keep this state until its next use.
    ReleaseResponse();
    if (done_) unsent_.clear();
  }

  void ReleaseResponse() {
    received_.Clear();
    if (flattened_.size() > 0) flattened_ = grpc::Slice();
  }

  std::string_view Bytes() override {
    if (received_.Valid() && !received_.TrySingleSlice(&flattened_).ok())
      received_.DumpToSingleSlice(&flattened_);
    received_.Clear();
    return {reinterpret_cast<const char*>(flattened_.begin()), flattened_.size()};
  }

  absl::Status ParseInto(MessageLite& message) override {
    if (!received_.Valid()) return absl::InternalError("the server sent no answer");
    grpc::ProtoBufferReader reader(&received_);
    if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("the answer is not a ", message.GetTypeName()));
  }

  const Done done_;  // Set for a unary call, and the next two for a stream.
  const OnMessage on_message_;
  const OnEnd on_end_;

  Queue* queue_ = nullptr;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  Step outbound_;  // Starting the stream, then each write.
  Step inbound_;   // Each read, then the final status.

  std::list<grpc::ByteBuffer> unsent_;
  grpc::ByteBuffer received_;
  grpc::Slice flattened_;
  grpc::Status status_;

  bool is_over_ = false;  // No callback runs any more.
  bool is_open_ = false;
  bool reading_ = false;
  bool writing_ = false;
  bool paused_ = false;
  bool half_closing_ = false;
};

void Call::PrepareUnary(const CallOptions& options, Done done) {
  Cancel();
  state_ = std::make_shared<State>(options, std::move(done), nullptr, nullptr);
}

void Call::PrepareStream(const CallOptions& options, OnMessage on_message, OnEnd on_end) {
  Cancel();
  state_ = std::make_shared<State>(options, nullptr, std::move(on_message), std::move(on_end));
}

void Call::Start(const Channel& channel, const std::string& path, Queue& queue) {
  CHECK(active());
  state_->Start(channel.channel_, path, queue);
}

void Call::Start(const Channel& channel, const std::string& path, Queue& queue,
                 const MessageLite& request) {
  CHECK(active());
  state_->StartUnary(channel.channel_, path, queue, request);
}

bool Call::active() const { return state_ != nullptr && !state_->is_over(); }

void Call::Write(std::string_view message, bool is_last) {
  if (!active()) return;
  const auto copy = [message](grpc::ByteBuffer& buffer) {
    const grpc::Slice slice(message.data(), message.size());
    grpc::ByteBuffer(&slice, 1).Swap(&buffer);
  };
  state_->Write(copy, is_last);
}

void Call::Write(const MessageLite& message, bool is_last) {
  if (!active()) return;
  const auto serialize = [&message](grpc::ByteBuffer& buffer) {
    bool owns_buffer = false;
    CHECK(grpc::SerializationTraits<MessageLite>::Serialize(message, &buffer, &owns_buffer).ok());
  };
  state_->Write(serialize, is_last);
}

bool Call::has_unsent() const { return active() && state_->has_unsent(); }

void Call::PauseReading(bool paused) {
  if (active()) state_->PauseReading(paused);
}

void Call::Cancel() {
  if (active()) state_->Cancel();
  state_.reset();
}

void Call::Abort(const absl::Status& reason) {
  if (!active()) return;
  const std::shared_ptr<State> state = std::move(state_);
  state->Cancel();
  state->End(reason);
}

}  // namespace bulkhead::dial
