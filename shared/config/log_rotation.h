#pragma once

#include <cstdint>

namespace bulkhead {

// When a log file gives way to a new one, and what becomes of the old files.
struct LogRotation {
  bool operator==(const LogRotation&) const = default;

  uint64_t megabytes_max = 100;
  uint64_t days_max = 0;     // Of an old file. Zero for no limit.
  uint64_t backups_max = 0;  // Likewise.
  bool local_time = false;   // In the old files' names.
  bool compress = false;
};

}  // namespace bulkhead
