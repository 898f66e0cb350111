#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

#include "shared/base/fd.h"
#include "shared/config/config.h"
#include "shared/loop/event_loop.h"
#include "supervisor/process/child.h"

namespace bulkhead::supervisor {

// Keeps bulkhead-trace running for as long as this object lives. That process holds no state, so it
// is not managed as a daemon. Its only tie to us is the pipe of its standard error, and it exits
// when that closes. A re-exec of the supervisor therefore replaces it too.
class TraceExporter {
 public:
  TraceExporter(EventLoop& loop, const Config& config, int runtime_dir, int board);

 private:
  void Start();
  absl::Status Spawn();
  void Read();
  void RestartLater();

  EventLoop& loop_;
  const Config& config_;
  const int runtime_dir_;
  const int board_;
  Fd pipe_;
  std::optional<ReadWatch> watch_;
  Backoff backoff_;
  TimePoint started_at_;
  Timer restart_timer_;
};

}  // namespace bulkhead::supervisor
