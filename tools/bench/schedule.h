#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "shared/base/time.h"

namespace bulkhead::bench {

// Deals out a run's requests to its clients, and says when each may go. Safe from any thread.
class Schedule {
 public:
  struct Turn {
    uint64_t index = 0;
    TimePoint due;
  };

  // How far a late client may catch up. It covers the timers' coarseness, but allows no burst
  // after a stall.
  static constexpr Duration kSlack = std::chrono::milliseconds(10);

  // `rate` is in requests a second; zero means no limit.
  Schedule(uint64_t total, uint64_t rate) : total_(total), rate_(rate) {}

  // Returns nothing once every turn is taken, or after Abandon().
  std::optional<Turn> Take(TimePoint now);
  // Every turn that was taken is finished once.
  void Finish(TimePoint now);
  void Abandon();

  // When the last request finished, if there will be no more.
  std::optional<TimePoint> FinishedAt() const;
  uint64_t Untaken() const;

 private:
  const uint64_t total_;
  const uint64_t rate_;

  mutable std::mutex mutex_;
  uint64_t taken_ = 0;
  uint64_t finished_ = 0;
  bool abandoned_ = false;
  TimePoint last_finish_;
  // The turn from which later turns are spaced evenly.
  Turn origin_;
};

}  // namespace bulkhead::bench
