#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace bulkhead::supervisor {

// What --log-rotation-config-json says.
struct LogRotation {
  // The error says what was expected.
  absl::Status Parse(std::string_view json, std::vector<std::string>& warnings);
  std::string Format() const;

  uint64_t megabytes_max = 100;
  uint64_t days_max = 0;     // Of an old file. Zero for no limit.
  uint64_t backups_max = 0;  // Likewise.
  bool local_time = false;   // In the old files' names.
  bool compress = false;
};

enum class LogTarget : uint8_t { kStderr, kStdout, kJournal, kFile };

// What an item of --log-outputs names.
LogTarget LogTargetOf(std::string_view output);

}  // namespace bulkhead::supervisor
