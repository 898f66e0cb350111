#pragma once

#include <cstddef>

#include "shared/base/time.h"

namespace bulkhead::control {

// Tells when a daemon serves a crowd rather than a few clients, from how many messages a turn
// brings.
//
// In a crowd, a daemon that preempts whoever woke it does so for nearly every request, and most of
// its CPU goes on switching. So it then runs as SCHED_BATCH: on an idle core it still starts at
// once, and on a busy one it waits out a time slice and finds a batch.
class CrowdDetector {
 public:
  // More than the two or three that one client's request makes.
  static constexpr size_t kCrowdMessages = 8;
  static constexpr Duration kMemory = std::chrono::milliseconds(20);

  void OnMessage() { ++messages_; }

  // Returns whether `crowded` has changed.
  bool OnTurnEnd(TimePoint now) {
    if (messages_ >= kCrowdMessages) crowded_until_ = now + kMemory;
    messages_ = 0;
    const bool was_crowded = crowded_;
    crowded_ = now < crowded_until_;
    return crowded_ != was_crowded;
  }

  bool crowded() const { return crowded_; }

 private:
  size_t messages_ = 0;
  TimePoint crowded_until_;
  bool crowded_ = false;
};

}  // namespace bulkhead::control
