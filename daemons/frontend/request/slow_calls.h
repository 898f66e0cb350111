#pragma once

#include <absl/status/status.h>

#include <list>
#include <string>
#include <string_view>

#include "daemons/frontend/request/call_context.h"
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
  explicit SlowCalls(const CallContext& context) : context_(context) {}

  // For a call that has just ended.
  void Report(std::string_view path, const net::CallNotes& notes, const absl::Status& status);

 private:
  struct Facts {
    std::string path;
    uint64_t request_bytes = 0;
    uint64_t response_bytes = 0;
    absl::StatusCode code{};
    uint64_t suppressed = 0;
    Duration took{};
    // These are empty if they are not known.
    std::string stages;
    std::string request;
    std::string remote;
    std::string common_name;
  };

  // A line can wait a moment, for the applier to name the user of a simple token.
  struct Line {
    Line(SlowCalls& owner, Facts facts);

    const Facts facts;
    Request who;
    Timer limit;
  };

  void Write(const Line& line, std::string_view user);

  const CallContext& context_;
  metrics::Throttle throttle_;
  std::list<Line> lines_;  // The throttle bounds it.
};

}  // namespace bulkhead::frontend
