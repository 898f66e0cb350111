#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

#include "shared/base/time.h"

namespace bulkhead::test {

// The least CPU time that this thread takes over a few runs of `work`. Compare two of these, with a
// wide margin: unlike the time on the clock, their ratio does not depend on the machine or its
// load.
template <typename Work>
Duration CpuCost(const Work& work) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  Duration least = Duration::max();
  for (int run = 0; run < 3; ++run) {
    const Duration start = now();
    work();
    least = std::min(least, now() - start);
  }
  return least;
}

}  // namespace bulkhead::test
