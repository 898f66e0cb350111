#include "supervisor/member/shutdown.h"

#include <utility>

namespace bulkhead::supervisor {
namespace {

// For each component. Killing a daemon that takes longer loses no data; its next start is only
// slower.
constexpr Duration kStopTimeout = std::chrono::seconds(15);

}  // namespace

Shutdown::Shutdown(EventLoop& loop, Daemons& daemons, Duration hand_over_timeout)
    : daemons_(daemons), timer_(loop, [this] { OnTimeout(); }), ticket_(daemons.NewTicket()) {
  daemons_.StopRestarting();
  timer_.StartAfter(hand_over_timeout);
}

bool Shutdown::Advance() {
  if (handing_over_) {
    if (daemons_.resuming()) return false;
    for (Child* raft : daemons_.Running(ipc::Component::kRaft)) {
      if (raft->connected && raft->admitted && !raft->told_to_stop &&
          !daemons_.Task(*raft, {.kind = control::Kind::kHandOver}, ticket_)) {
        return false;
      }
    }
    handing_over_ = false;
  }
  const std::vector<Child*> running = daemons_.Running();
  if (running.empty()) return true;
  const ipc::Component next = running.front()->component();
  if (std::exchange(stopping_, next) == next) return false;
  for (Child* child : daemons_.Running(next)) daemons_.Stop(*child);
  timer_.StartAfter(kStopTimeout);
  return false;
}

void Shutdown::OnTimeout() {
  if (std::exchange(handing_over_, false))
    return log::Warn("stopping without having handed over leadership");
  for (const Child* child : daemons_.Running()) {
    if (child->component() != stopping_) continue;
    log::Warn("killing a daemon that did not stop in time", {{"daemon", child->name()}});
    child->Kill();
  }
}

}  // namespace bulkhead::supervisor
