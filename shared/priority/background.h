#pragma once

#include <chrono>

namespace bulkhead::priority {

// Makes the calling thread give way to others, without starving it. Its nice value becomes that of
// the process's main thread plus `nice_increment`, which decides its share of a busy core.
//
// From Linux 6.12 it also gets `time_slice`. A thread with a shorter slice (the default is under
// 3 ms) can preempt it on waking, instead of waiting for the slice to end.
//
// A refusal by the kernel is ignored. An operator's choice of another policy is left alone.
void RunInBackground(int nice_increment, std::chrono::nanoseconds time_slice);

}  // namespace bulkhead::priority
