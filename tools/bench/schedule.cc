#include "tools/bench/schedule.h"

namespace bulkhead::bench {

std::optional<Schedule::Turn> Schedule::Take(TimePoint now) {
  const std::lock_guard lock(mutex_);
  if (abandoned_ || taken_ == total_) return std::nullopt;
  Turn turn{.index = taken_++, .due = now};
  if (rate_ == 0) return turn;
  if (turn.index == 0) origin_ = turn;
  const std::chrono::duration<double> offset(static_cast<double>(turn.index - origin_.index) /
                                             static_cast<double>(rate_));
  turn.due = origin_.due + std::chrono::round<Duration>(offset);
  if (turn.due < now - kSlack) {
    turn.due = now - kSlack;
    origin_ = turn;
  }
  return turn;
}

void Schedule::Finish(TimePoint now) {
  const std::lock_guard lock(mutex_);
  ++finished_;
  last_finish_ = now;
}

void Schedule::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
}

std::optional<TimePoint> Schedule::FinishedAt() const {
  const std::lock_guard lock(mutex_);
  if (finished_ < (abandoned_ ? taken_ : total_)) return std::nullopt;
  return last_finish_;
}

uint64_t Schedule::Untaken() const {
  const std::lock_guard lock(mutex_);
  return total_ - taken_;
}

}  // namespace bulkhead::bench
