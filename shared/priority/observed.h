#pragma once

#include <sys/types.h>

#include <string>

namespace bulkhead::priority {

// What the kernel says of a process, whatever its flags asked for.
struct Observed {
  // One short line, such as "nice=-5 io=best-effort/0 cpus=0-3 oom=-900 cpu.weight=300".
  std::string Describe() const;

  // The first four are its main thread's.
  int nice = 0;
  std::string io_class;  // none, realtime, best-effort or idle.
  int io_level = 0;
  std::string cpus;
  int oom_score_adj = 0;
  // Each is empty where there is no cgroup v2, or the group lacks that controller.
  std::string cgroup;  // Its directory.
  std::string cpu_weight;
  std::string io_weight;
  std::string memory_max;  // Bytes, or "max".
};

Observed Observe(pid_t process);

}  // namespace bulkhead::priority
