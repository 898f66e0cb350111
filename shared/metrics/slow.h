#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shared/base/time.h"

// Timing for metrics and warnings alone, so that logic which reads no clock can still be measured.
namespace bulkhead::metrics {

namespace internal {
inline bool timing = false;
}

// Until this is called, as in a simulation or a unit test, everything takes no time.
inline void EnableTiming() { internal::timing = true; }
inline bool TimingEnabled() { return internal::timing; }

class Stopwatch {
 public:
  Duration Elapsed() const { return Now() - started_; }

 private:
  static TimePoint Now() { return internal::timing ? Clock::now() : TimePoint(); }

  TimePoint started_ = Now();
};

// Keeps one kind of warning to a few lines every ten seconds. For one thread.
class Throttle {
 public:
  static constexpr int kBurst = 5;
  static constexpr Duration kPeriod = std::chrono::seconds(10);

  // If a line may be written, returns how many were held back since the last.
  std::optional<uint64_t> Admit(TimePoint now = Clock::now());

 private:
  TimePoint period_ends_;
  int admitted_ = 0;
  uint64_t suppressed_ = 0;
};

// Such as "312.5ms".
std::string DurationText(Duration duration);

}  // namespace bulkhead::metrics
