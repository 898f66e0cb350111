#include "tests/sim/simulated_loop.h"

#include <utility>

#include "shared/base/check.h"

namespace bulkhead {
namespace {

// How RunTurn reaches the private parts of a loop, through Run.
struct TurnOrder {
  TimePoint now;
  absl::FunctionRef<void()> poll;
  TimePoint next = TimePoint::max();
};

TurnOrder* current_turn = nullptr;

}  // namespace

TimePoint sim::RunTurn(EventLoop& loop, TimePoint now, absl::FunctionRef<void()> poll) {
  TurnOrder turn{now, poll};
  current_turn = &turn;
  loop.Run();
  current_turn = nullptr;
  return turn.next;
}

EventLoop::EventLoop() : now_() {}

void EventLoop::Run() {
  now_ = current_turn->now;
  current_turn->poll();
  FireTimers();
  RunDeferred();
  for (const auto& hook : turn_end_hooks_) hook();
  RunDeferred();
  if (!timers_.empty()) current_turn->next = timers_.begin()->first + Duration(1);
  if (std::exchange(stay_awake_, false)) current_turn->next = now_;
}

// The listener is linked with the front end, though never started.
void EventLoop::Watch(int /*fd*/, uint32_t /*epoll_events*/, FdHandler* /*handler*/) {
  CHECK(false);
}
void EventLoop::Unwatch(int /*fd*/) { CHECK(false); }
void EventLoop::AddPoller(Poller* /*poller*/) { CHECK(false); }
void EventLoop::RemovePoller(Poller* /*poller*/) { CHECK(false); }

}  // namespace bulkhead
