#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message_lite.h>

#include <functional>
#include <memory>
#include <string>

#include "shared/base/time.h"

namespace grpc {
class ChannelCredentials;
}

// The little of gRPC's asynchronous client that we use. Only rpc.cc sees gRPC itself.
namespace bulkhead::bench {

using Message = google::protobuf::MessageLite;

struct Method {
  const char* path;
  bool is_stream = false;
};

struct Credentials {
  std::shared_ptr<grpc::ChannelCredentials> tls;  // Null for none.
  std::string token;
};

// How an exchange fails when it outlasts its timeout.
const absl::Status& TimedOut();

// One TCP connection, shared with no other Connection.
class Connection {
 public:
  // Starts to connect. `target` is in gRPC's syntax.
  Connection(const std::string& target, const Credentials& credentials);
  ~Connection();

  // Both block. A timeout of zero means no limit, here and below.
  bool WaitUntilConnected(Duration timeout);
  absl::Status Call(Method method, const Message& request, Message& response, Duration timeout);

  struct State;
  State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// One exchange at a time with a method. Each is a call or, for a streaming method, the next
// message of a stream that stays open until it fails.
class Rpc {
 public:
  using Done = std::function<void(const absl::Status&)>;

  virtual ~Rpc() = default;

  // Both messages must last until `done` is called. On a stream, `request` may be null to only
  // read, which has no time limit.
  virtual void Start(const Message* request, Message& response) = 0;
  // Makes the exchange in progress, if there is one, fail with `reason`.
  virtual void Cancel(const absl::Status& reason) = 0;
};

class Timer {
 public:
  virtual ~Timer() = default;
  virtual void Start(Duration delay) = 0;
};

// A completion queue. It and its Rpcs and Timers belong to one thread at a time.
class Queue {
 public:
  // The `timeout` of its exchanges is kept on this side only, so that it costs the server nothing.
  static std::unique_ptr<Queue> Create(Duration timeout);

  virtual ~Queue() = default;

  // The queue owns what these return. The connection must outlive it.
  virtual Rpc& NewRpc(Connection& connection, Method method, Rpc::Done done) = 0;
  virtual Timer& NewTimer(std::function<void()> fired) = 0;
  // Has Run() call `tick` a few times a second.
  virtual void OnTick(std::function<void(TimePoint)> tick) = 0;

  // Calls callbacks until no exchange or timer is in progress.
  virtual void Run() = 0;
};

}  // namespace bulkhead::bench
