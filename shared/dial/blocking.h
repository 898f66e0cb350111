#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

#include "shared/base/time.h"
#include "shared/dial/call.h"

// Calls for a thread that can afford to wait.
namespace bulkhead::dial {

// Makes a unary call, and returns when it has ended.
absl::Status CallAndWait(const Channel& channel, const std::string& path,
                         const CallOptions& options, const MessageLite& request,
                         MessageLite& response);

// One call of any shape, for one thread. Destroying it cancels the call.
class BlockingStream {
 public:
  enum class Event : uint8_t { kMessage, kNothingYet, kEnded };

  BlockingStream(const Channel& channel, const std::string& path, const CallOptions& options);

  // Never blocks. The message is sure to leave only during a later Read.
  void Send(const MessageLite& message, bool is_last = false) { call_.Write(message, is_last); }
  // A message that cannot be parsed ends the call with INTERNAL.
  Event Read(MessageLite& message, Duration wait);
  // How the call ended, after kEnded.
  absl::Status status() const { return status_; }

 private:
  void OnMessage(Response& response);

  Queue queue_;
  Call call_;
  MessageLite* destination_ = nullptr;  // Of the Read in progress, until it has its message.
  absl::Status status_;
};

}  // namespace bulkhead::dial
