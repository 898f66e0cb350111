#pragma once

#include <chrono>
#include <cstddef>

#include "shared/loop/event_loop.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// Ends a call whose client has stopped taking its response. The applier holds a view of the store
// for the rest of that response, and a view keeps all that is deleted meanwhile on the disk.
class StallTimer {
 public:
  static constexpr Duration kPatience = std::chrono::minutes(1);

  StallTimer(EventLoop& loop, net::Call& call, Duration patience = kPatience)
      : loop_(loop), call_(call), patience_(patience), timer_(loop, [this] { Check(); }) {}

  // Nothing may be written to the call between Start and Cancel.
  void Start();
  void Cancel() { timer_.Cancel(); }

 private:
  void Check();

  EventLoop& loop_;
  net::Call& call_;
  const Duration patience_;
  Timer timer_;
  size_t unsent_bytes_ = 0;
  TimePoint moved_at_;
};

}  // namespace bulkhead::frontend
