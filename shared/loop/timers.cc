// The parts of the loop that make no system call: timers and deferred work. They are apart from
// event_loop.cc because the simulator replaces that file, and uses this one.

#include <algorithm>
#include <utility>

#include "shared/loop/event_loop.h"

namespace bulkhead {

void EventLoop::FireTimers() {
  // Strictly before now, so a timer that restarts itself without delay waits for the next turn.
  while (!timers_.empty() && timers_.begin()->first < now_) {
    Timer* timer = timers_.begin()->second;
    timer->Cancel();
    const auto callback = timer->callback_;  // It may destroy its timer.
    callback();
  }
}

void EventLoop::RunDeferred() {
  while (!deferred_.empty()) {
    running_.swap(deferred_);
    for (const auto& work : running_) work();
    running_.clear();
  }
}

void Timer::StartAt(TimePoint when) {
  Cancel();
  position_ = loop_.timers_.emplace(std::max(when, loop_.now()), this);
  running_ = true;
}

void Timer::Cancel() {
  if (std::exchange(running_, false)) loop_.timers_.erase(position_);
}

}  // namespace bulkhead
