#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include "shared/priority/kernel.h"

// Priorities for all the threads of a process. Background threads are recognised by their names
// (see threads.cc), and are kept below the main thread for both CPU and disk.
namespace bulkhead::priority {

// Call either of these after a background thread has been started and named. A refusal by the
// kernel is ignored: the thread then keeps its priority.
void LowerThisThread();
void LowerBackgroundThreads();

// Each changes nothing if the kernel refuses the main thread.
absl::Status SetProcessNice(pid_t process, int nice);
absl::Status SetProcessIoPriority(pid_t process, IoPriority io);
absl::Status SetProcessCpus(pid_t process, const CpuSet& cpus);

}  // namespace bulkhead::priority
