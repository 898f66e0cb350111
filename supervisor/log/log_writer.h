#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

#include "shared/base/log.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// One line, without its newline, in etcd's JSON or console form.
std::string FormatLogLine(std::string_view component, const log::Record& record, bool as_json);

// Writes every process's log lines from a thread of its own, so that a blocked output delays no
// process. Once 4 MiB of lines are waiting, new lines are dropped, and a later line says how many.
class LogWriter {
 public:
  static absl::StatusOr<std::unique_ptr<LogWriter>> Open(const Settings& settings);
  // Waits up to a second for the queued lines to be written.
  ~LogWriter();

  void Write(std::string_view component, const log::Record& record);
  void CountDropped(uint64_t lines);

 private:
  struct Queue;

  LogWriter(std::shared_ptr<Queue> queue, bool as_json)
      : queue_(std::move(queue)), as_json_(as_json) {}

  std::shared_ptr<Queue> queue_;  // Shared with the thread, which outlives us if an output blocks.
  bool as_json_;
};

}  // namespace bulkhead::supervisor
