#include "shared/priority/background.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "shared/priority/kernel.h"

namespace bulkhead::priority {
namespace {

constexpr int kLowestPriority = 19;

// The argument of sched_setattr(2), which glibc 2.36 does not declare.
struct SchedulerAttributes {
  uint32_t size = sizeof(SchedulerAttributes);
  uint32_t policy = SCHED_OTHER;
  uint64_t flags = 0;
  int32_t nice = 0;
  uint32_t priority = 0;
  uint64_t runtime_nanos = 0;
  uint64_t deadline_nanos = 0;
  uint64_t period_nanos = 0;
};

}  // namespace

void RunInBackground(int nice_increment, std::chrono::nanoseconds time_slice) {
  const int nice = std::min(GetNice(getpid()) + nice_increment, kLowestPriority);
  SetNice(gettid(), nice).IgnoreError();
  if (sched_getscheduler(0) != SCHED_OTHER) return;
  const SchedulerAttributes attributes{.nice = nice,
                                       .runtime_nanos = static_cast<uint64_t>(time_slice.count())};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace bulkhead::priority
