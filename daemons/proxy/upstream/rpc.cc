#include <grpcpp/channel.h>

#include <chrono>
#include <utility>

#include "daemons/proxy/upstream/rpc_state.h"
#include "daemons/proxy/upstream/upstream.h"
#include "shared/base/log.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::proxy {
namespace {

grpc::ByteBuffer BufferOf(std::string_view bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size());
  return {&slice, 1};
}

grpc::Slice Flatten(grpc::ByteBuffer& buffer) {
  grpc::Slice slice;
  if (buffer.Valid() && !buffer.TrySingleSlice(&slice).ok()) buffer.DumpToSingleSlice(&slice);
  buffer.Clear();
  return slice;
}

std::string_view ViewOf(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

}  // namespace

Rpc::State::State(Upstream& upstream, std::string path, const Caller& caller, TimePoint deadline)
    : upstream(upstream), path(std::move(path)) {
  if (caller.token) context.AddMetadata("token", *caller.token);
  if (caller.requires_leader) context.AddMetadata("hasleader", "true");
  // With this, Bulkhead and etcd alike do not take our certificate's name for the caller's.
  if (!caller.is_proxy && !upstream.options().lend_cert_identity)
    context.AddMetadata("grpcgateway-accept", "application/grpc");
  if (deadline != TimePoint::max())
    context.set_deadline(std::chrono::system_clock::now() + (deadline - Clock::now()));
}

void* Rpc::State::Then(void (State::*step)(bool ok)) {
  return new Completion([self = shared_from_this(), step](bool ok) {
    if (!self->over) ((*self).*step)(ok);
  });
}

void Rpc::State::Start(const std::shared_ptr<grpc::Channel>& channel) {
  if (on_failover == OnFailover::kEnd) upstream.movable_.insert(this);
  grpc::GenericStub stub(channel);
  if (done) {
    unary = stub.PrepareUnaryCall(&context, path, unsent.front(), upstream.queue_.get());
    unary->StartCall();
    unary->Finish(&received, &status, Then(&State::OnFinished));
  } else {
    duplex = stub.PrepareCall(&context, path, upstream.queue_.get());
    duplex->StartCall(Then(&State::OnStarted));
  }
}

void Rpc::State::OnStarted(bool ok) {
  open = ok;
  if (!ok) duplex->Finish(&status, Then(&State::OnFinished));
  Advance();
}

void Rpc::State::Advance() {
  if (over || !open) return;
  if (!writing && !unsent.empty()) {
    writing = true;
    grpc::WriteOptions options;
    if (half_closing && unsent.size() == 1) options.set_last_message();
    duplex->Write(unsent.front(), options, Then(&State::OnWritten));
  }
  if (!reading && !paused) {
    reading = true;
    duplex->Read(&received, Then(&State::OnRead));
  }
}

void Rpc::State::OnWritten(bool ok) {
  if (!ok) return;  // A read will say why.
  writing = false;
  unsent.pop_front();
  Advance();
}

void Rpc::State::OnRead(bool ok) {
  if (!ok) {
    open = false;
    return duplex->Finish(&status, Then(&State::OnFinished));
  }
  stream.on_message(ViewOf(Flatten(received)));
  reading = false;
  Advance();
}

void Rpc::State::OnFinished(bool /*ok*/) {
  if (!status.ok()) upstream.IsConnected(upstream.current_);
  End({static_cast<absl::StatusCode>(status.error_code()), status.error_message()});
}

void Rpc::State::End(const absl::Status& outcome) {
  Abandon();
  if (upstream.options().log_calls)
    log::Info("a call ended", {{"method", path}, {"code", net::CodeName(outcome.code())}});
  if (!done) return stream.on_end(outcome);
  if (!outcome.ok()) return done(outcome, {});  // If it was moved, gRPC may still be receiving.
  const grpc::Slice response = Flatten(received);
  upstream.NoteHeader(ViewOf(response));
  done(outcome, ViewOf(response));
}

void Rpc::State::Abandon() {
  over = true;
  upstream.movable_.erase(this);
}

void Rpc::Ask(const std::string& path, const Caller& caller, std::string_view request, Done done,
              TimePoint deadline) {
  Cancel();
  state_ = std::make_shared<State>(upstream_, path, caller, deadline);
  state_->on_failover = on_failover_;
  state_->done = std::move(done);
  state_->unsent.push_back(BufferOf(request));
  upstream_.Launch(state_);
}

void Rpc::Open(const std::string& path, const Caller& caller, Stream stream, TimePoint deadline) {
  Cancel();
  state_ = std::make_shared<State>(upstream_, path, caller, deadline);
  state_->on_failover = on_failover_;
  state_->stream = std::move(stream);
  upstream_.Launch(state_);
}

void Rpc::Cancel() {
  if (active()) {
    state_->Abandon();
    state_->context.TryCancel();
  }
  state_.reset();
}

bool Rpc::active() const { return state_ != nullptr && !state_->over; }

bool Rpc::has_unsent() const { return active() && !state_->unsent.empty(); }

void Rpc::Write(std::string_view message, bool is_last) {
  if (!active()) return;
  state_->unsent.push_back(BufferOf(message));
  state_->half_closing = is_last;
  state_->Advance();
}

void Rpc::PauseReading(bool paused) {
  if (!active()) return;
  state_->paused = paused;
  state_->Advance();
}

}  // namespace bulkhead::proxy
