#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>

#include "shared/offline/protocol.h"

// The caller's side of protocol.h.
namespace bulkhead::offline {

struct Listener {
  std::function<void(const Progress&)> on_progress;
  std::function<void(const std::string&)> on_warning;
  std::function<void(const std::string& name, int64_t value)> on_fact;  // May be null.
};

// SIGINT or SIGTERM, if one is blocked and waiting, or else 0.
int PendingStopSignal();

// Runs a command of `program`, which is found beside our own, and waits for it. The program dies
// with the calling thread. Once a stop signal is pending, it is killed and the result is CANCELLED.
absl::Status Run(const std::string& program, const std::string& command,
                 const std::string& directory, const Arguments& arguments,
                 const Listener& listener);

}  // namespace bulkhead::offline
