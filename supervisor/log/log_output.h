#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/log.h"
#include "supervisor/settings/log_options.h"

namespace bulkhead::supervisor {

struct LogEntry {
  std::string component;
  log::Record record;
  std::string line;  // With its newline.
};

// One place where log lines go. It may block, so only the log's own thread calls it.
class LogOutput {
 public:
  virtual ~LogOutput() = default;
  virtual absl::Status Write(const LogEntry& entry) = 0;
  // Called after each batch of lines, for work that must not delay them.
  virtual absl::Status Tidy() { return absl::OkStatus(); }
};

std::unique_ptr<LogOutput> OpenLogStream(int fd);
// Lines go to standard error while there is no journal.
std::unique_ptr<LogOutput> OpenJournal();
absl::StatusOr<std::unique_ptr<LogOutput>> OpenLogFile(const std::string& path,
                                                       const std::optional<LogRotation>& rotation);

}  // namespace bulkhead::supervisor
