#pragma once

#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

namespace bulkhead::ctl {

// Runs job(0) to job(count - 1), each on a thread of its own, and waits for all.
inline void InParallel(size_t count, const std::function<void(size_t)>& job) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i) threads.emplace_back(job, i);
}

}  // namespace bulkhead::ctl
