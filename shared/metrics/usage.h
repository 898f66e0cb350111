#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace bulkhead::metrics {

// What the kernel says that a process uses.
struct Usage {
  double cpu_seconds = 0;
  double started_unix_seconds = 0;
  uint64_t resident_bytes = 0;
  uint64_t virtual_bytes = 0;
  uint64_t open_fds = 0;
};

// Reads only those files in /proc that a process waiting for a disk cannot hold up.
std::optional<Usage> ReadUsage(pid_t pid);

}  // namespace bulkhead::metrics
