#pragma once

#include <chrono>

namespace bulkhead {

// Logic is handed the time. Only event loops and mains read the clock.
using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = std::chrono::nanoseconds;

}  // namespace bulkhead
