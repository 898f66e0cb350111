#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "daemons/proxy/upstream/upstream.h"

namespace bulkhead::proxy {

// Each tag on the completion queue is one of these, which runs on the loop and is then deleted.
using Completion = std::function<void(bool ok)>;

// Lives until gRPC has finished with it, which may be after its Rpc has gone.
struct Rpc::State : std::enable_shared_from_this<State> {
  State(Upstream& upstream, std::string path, const Caller& caller, TimePoint deadline);

  void Start(const std::shared_ptr<grpc::Channel>& channel);
  void Advance();
  void End(const absl::Status& outcome);
  void Abandon();
  void* Then(void (State::*step)(bool ok));

  void OnStarted(bool ok);
  void OnWritten(bool ok);
  void OnRead(bool ok);
  void OnFinished(bool ok);

  Upstream& upstream;
  const std::string path;
  Done done;  // Set for a unary call, and `stream` for any other.
  Stream stream;
  OnFailover on_failover = OnFailover::kStay;

  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> duplex;
  std::deque<grpc::ByteBuffer> unsent;
  grpc::ByteBuffer received;
  grpc::Status status;

  bool over = false;  // The owner hears nothing more.
  bool open = false;
  bool reading = false;
  bool writing = false;
  bool paused = false;
  bool half_closing = false;
};

}  // namespace bulkhead::proxy
