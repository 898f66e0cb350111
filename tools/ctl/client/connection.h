#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/time.h"
#include "shared/base/url.h"
#include "shared/dial/credentials.h"
#include "tools/ctl/cli/connection_flags.h"

namespace google::protobuf {
class MessageLite;
}
namespace grpc {
class Channel;
}

// All of bulkheadctl's use of gRPC, which is slow to compile. Nothing here retries.
namespace bulkhead::ctl {

using google::protobuf::MessageLite;

struct CallSetup {
  std::string token{};
  bool needs_leader = false;  // A member that has none refuses at once.
  TimePoint deadline = TimePoint::max();
};

// One call of any shape, for one thread. Destroying it cancels it.
class Stream {
 public:
  enum class Event : uint8_t { kMessage, kNothingYet, kEnded };

  virtual ~Stream() = default;
  // Never blocks: the message leaves during a later Read.
  virtual void Send(const MessageLite& message, bool is_last = false) = 0;
  virtual Event Read(MessageLite& message, Duration wait) = 0;
  // After kEnded.
  virtual absl::Status status() const = 0;
};

// To one endpoint. It connects when first asked to, and again after a failure. Thread-safe.
class Connection {
 public:
  enum class State : uint8_t { kReady, kConnecting, kFailed };

  // If there is a `server_name`, the server's certificate must be for it instead of the URL's host.
  Connection(const Url& url, const ConnectionFlags& flags,
             const std::optional<dial::Credentials>& credentials, const std::string& server_name);

  // Waits for the state to change, unless it is kReady.
  State Connect(Duration wait) const;
  std::string WhyNotConnected() const;
  std::unique_ptr<Stream> Start(const char* method, const CallSetup& setup) const;

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace bulkhead::ctl
