#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "daemons/frontend/caller/user_names.h"
#include "shared/metrics/slow.h"
#include "shared/net/call_observer.h"

namespace bulkhead::frontend {

// A handler that does its work by asking the member. A slow call's line then says what it asked.
class AskingHandler : public net::CallHandler {
 public:
  // Its latest.
  virtual const Request& request() const = 0;
};

// Logs who made a slow call, on which keys, and where its time went. Never a value or a password.
class SlowCalls {
 public:
  SlowCalls(const EventLoop& loop, const MemberState& member, UserNames& user_names)
      : loop_(loop), member_(member), user_names_(user_names) {}

  // For a call that has just ended.
  void Report(std::string_view path, const net::CallNotes& notes, const absl::Status& status);

 private:
  const EventLoop& loop_;
  const MemberState& member_;
  UserNames& user_names_;
  metrics::Throttle throttle_;
};

}  // namespace bulkhead::frontend
