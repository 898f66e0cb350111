#pragma once

#include <cstddef>

#include "shared/base/time.h"

namespace bulkhead::control {

// Tells whether a daemon is serving many clients at once, from how many messages each turn of its
// loop brings.
//
// A busy daemon that preempts the process that woke it does so for nearly every request, and spends
// most of its CPU on context switches. So a busy daemon runs as SCHED_BATCH: on an idle core it
// still starts at once, and on a contended core it waits out a time slice and then finds a batch.
class LoadDetector {
 public:
  // More than the two or three messages that one client's request makes.
  static constexpr size_t kBusyMessages = 8;
  // How long a daemon counts as busy after such a turn.
  static constexpr Duration kBusyTime = std::chrono::milliseconds(20);

  void OnMessage() { ++messages_; }

  // Returns whether the daemon is busy.
  bool OnTurnEnd(TimePoint now) {
    if (messages_ >= kBusyMessages) busy_until_ = now + kBusyTime;
    messages_ = 0;
    return now < busy_until_;
  }

 private:
  size_t messages_ = 0;
  TimePoint busy_until_;
};

}  // namespace bulkhead::control
