#pragma once

#include <cstddef>

#include "shared/loop/event_loop.h"

namespace bulkhead::net {

// Bounds the work that one connection's input causes in a turn of the loop. Counting input bytes
// would not do, because a few bytes of HTTP/2 can stand for a call, a long header or megabytes of
// gzip. A unit is roughly the cost of handling one byte.
class TurnBudget {
 public:
  static constexpr size_t kCallCost = 512;
  static constexpr size_t kMessageCost = 256;
  static constexpr size_t kGzipCost = 4096;

  TurnBudget(const EventLoop& loop, size_t work_max) : loop_(loop), work_max_(work_max) {}

  bool spent() const { return work_ >= work_max_ && turn_ == loop_.now(); }

  void Spend(size_t work) {
    if (turn_ != loop_.now()) work_ = 0;
    turn_ = loop_.now();
    work_ += work;
  }

 private:
  const EventLoop& loop_;
  const size_t work_max_;
  size_t work_ = 0;
  TimePoint turn_;
};

}  // namespace bulkhead::net
