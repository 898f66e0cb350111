#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message_lite.h>

#include <functional>
#include <list>
#include <string>
#include <vector>

#include "shared/base/time.h"
#include "shared/dial/call.h"

// Requests and their answers, with timeouts that cost the server nothing: no deadline is sent.
// Throughout, a timeout of zero means no limit.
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

// One TCP connection, shared with no other Connection.
class Connection {
 public:
  // Starts to connect. `target` is in gRPC's syntax.
  Connection(const std::string& target, const Credentials& credentials);

  // Both block.
  bool WaitUntilConnected(Duration timeout) const;
  absl::Status Call(Method method, const Message& request, Message& response,
                    Duration timeout) const;

  const dial::Channel& channel() const { return channel_; }
  dial::CallOptions call_options() const { return {.token = dial::TokenIfAny(token_)}; }

 private:
  const dial::Channel channel_;
  const std::string token_;
};

// Makes one exchange at a time with a method. An exchange is a whole call or, for a streaming
// method, the next request and response on a stream that stays open until it fails.
class Rpc {
 public:
  using Done = std::function<void(const absl::Status&)>;

  Rpc(dial::Queue& queue, const Connection& connection, Method method, Done done);

  // `response` must last until `done` is called. On a stream, `request` may be null to only read,
  // which has no time limit.
  void Start(const Message* request, Message& response);
  // Makes the exchange in progress, if there is one, fail at once with `reason`.
  void Cancel(const absl::Status& reason);
  // Ages the exchange in progress, and fails it once it is older than `ticks_allowed`. Time is
  // counted in ticks so that an exchange need not read the clock.
  void Tick(int64_t ticks_allowed);

  // Whether the latest exchange failed for that reason.
  bool timed_out() const { return timed_out_; }

 private:
  void OpenStream();
  void End(const absl::Status& status);

  dial::Queue& queue_;
  const Connection& connection_;
  const std::string path_;
  const bool is_stream_;
  const Done done_;
  dial::Call call_;
  Message* response_ = nullptr;  // Set while an exchange is in progress.
  bool is_timed_ = false;
  bool timed_out_ = false;
  int64_t ticks_ = 0;
};

// The event loop of a set of Rpcs and timers. They all belong to one thread at a time.
class Loop {
 public:
  // `timeout` is for each exchange.
  explicit Loop(Duration timeout);

  // The loop owns what these return. The connection must outlive the loop.
  Rpc& NewRpc(const Connection& connection, Method method, Rpc::Done done);
  dial::Timer& NewTimer(std::function<void()> on_fire);
  // Has Run() call `tick` a few times a second.
  void OnTick(std::function<void(TimePoint)> tick);

  // Calls callbacks until no exchange or timer is in progress.
  void Run();

 private:
  const int64_t ticks_allowed_;
  dial::Queue queue_;
  std::list<Rpc> rpcs_;
  std::list<dial::Timer> timers_;
  std::vector<std::function<void(TimePoint)>> tick_callbacks_;
};

}  // namespace bulkhead::bench
