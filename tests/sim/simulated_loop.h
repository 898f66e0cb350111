#pragma once

#include <absl/functional/function_ref.h>

#include "shared/loop/event_loop.h"

// simulated_loop.cc is linked in place of event_loop.cc. Its loops have timers and deferred work
// but no descriptors, and run only when they are told to.
namespace bulkhead::sim {

// One turn at `now`, with `poll` for its input. Returns when the next is due.
TimePoint RunTurn(EventLoop& loop, TimePoint now, absl::FunctionRef<void()> poll);

}  // namespace bulkhead::sim
