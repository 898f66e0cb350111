#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include "shared/priority/kernel.h"

// Priorities for all the threads of a process. Those that do background work are known by their
// names (see threads.cc), and are kept below its main thread for both CPU and disk.
namespace bulkhead::priority {

// Call either once background threads have been started and named. If the kernel refuses, the work
// is merely less polite.
void LowerThisThread();
void LowerBackgroundThreads();

// Each changes nothing if the kernel refuses the main thread.
absl::Status SetProcessNice(pid_t process, int nice);
absl::Status SetProcessIoPriority(pid_t process, IoPriority io);
absl::Status SetProcessCpus(pid_t process, const CpuSet& cpus);

}  // namespace bulkhead::priority
