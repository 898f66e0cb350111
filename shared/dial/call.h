#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/time.h"
#include "shared/dial/channel.h"
#include "shared/dial/queue.h"

namespace google::protobuf {
class MessageLite;
}

namespace bulkhead::dial {

using google::protobuf::MessageLite;

struct CallOptions {
  // etcd's auth token. It must be printable ASCII, or gRPC aborts the process.
  std::optional<std::string_view> token{};
  // A member that has no leader refuses the call at once.
  bool requires_leader = false;
  // The member must not take our certificate's name for the caller's.
  bool is_relayed = false;
  // While the server is down, wait for it instead of failing with UNAVAILABLE.
  bool waits_for_server = false;
  TimePoint deadline = TimePoint::max();
};

// For CallOptions::token, where an empty string means no token.
inline std::optional<std::string_view> TokenIfAny(std::string_view token) {
  return token.empty() ? std::nullopt : std::optional(token);
}

// A message from the server. It is valid only during the callback that is given it. Use one of the
// two methods, not both.
class Response {
 public:
  virtual ~Response() = default;

  virtual std::string_view Bytes() = 0;
  // Spares the copy that Bytes makes of a large message. An error is INTERNAL.
  virtual absl::Status ParseInto(MessageLite& message) = 0;
};

// One asynchronous gRPC call, which is never repeated. Its callbacks run from its Queue (or from
// Abort), and may destroy the Call or begin another call with it. Destroying it cancels the call.
class Call {
 public:
  // `response` may be used only if `status` is OK.
  using Done = std::function<void(const absl::Status& status, Response& response)>;
  using OnMessage = std::function<void(Response& response)>;
  using OnEnd = std::function<void(const absl::Status& status)>;

  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { Cancel(); }

  // Each cancels any earlier call, and sends nothing until Start. A unary call needs exactly one
  // request: either a Write before Start, or the Start that takes a message.
  void PrepareUnary(const CallOptions& options, Done done);
  void PrepareStream(const CallOptions& options, OnMessage on_message, OnEnd on_end);
  // `path` is "/package.Service/Method".
  void Start(const Channel& channel, const std::string& path, Queue& queue);
  // For a unary call. It is cheaper than Write, since the request goes straight into gRPC's buffer.
  void Start(const Channel& channel, const std::string& path, Queue& queue,
             const MessageLite& request);

  // True from Prepare until the call ends or is cancelled. The methods below do nothing otherwise.
  bool active() const;

  // Queues a message. The caller must bound the queue, as by has_unsent.
  void Write(std::string_view message, bool is_last = false);
  void Write(const MessageLite& message, bool is_last = false);
  bool has_unsent() const;
  // While paused, no new read begins, so flow control holds the server back and the end of the
  // stream goes unnoticed. A read that has begun still delivers its message.
  void PauseReading(bool paused);

  // No callback runs after this.
  void Cancel();
  // Cancels the call, and runs its last callback at once with `reason`, which is an error.
  void Abort(const absl::Status& reason);

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace bulkhead::dial
