#include "supervisor/upgrade/daemon_swap.h"

#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include <utility>

#include "supervisor/upgrade/compatibility.h"

namespace bulkhead::supervisor {
namespace {

using control::Kind;
using ipc::Component;
using std::chrono::seconds;

// For work that only shortens the pause. Past it, the replacement goes on regardless.
constexpr Duration kPrepareTimeout = seconds(20);
// For an exit, and again for the kill that follows, which a stalled disk can hold up.
constexpr Duration kExitTimeout = seconds(15);
// Added to a time limit that the daemon enforces itself.
constexpr Duration kMargin = seconds(2);

std::string Text(Duration duration) { return absl::FormatDuration(absl::FromChrono(duration)); }

}  // namespace

DaemonSwap::DaemonSwap(EventLoop& loop, Daemons& daemons, const Config& config, Slot& slot,
                       std::shared_ptr<const Program> program, Duration timeout)
    : daemons_(daemons), config_(config), slot_(slot), timeout_(timeout), limit_(loop, [] {}) {
  outcome_ = slot.other.running()
                 ? absl::FailedPreconditionError(absl::StrCat(
                       "process ", slot.other.pid, " from an earlier replacement has not exited"))
                 : daemons.StartStandby(slot, std::move(program));
  Enter(outcome_.ok() ? Stage::kCheck : Stage::kDone, timeout_);
}

DaemonSwap::~DaemonSwap() {
  if (stage_ != Stage::kDone && !slot_.other.ready) slot_.other.Kill();
  slot_.vacated = false;
  Release();
}

std::optional<absl::Status> DaemonSwap::Advance() {
  for (uint64_t ticket = 0; stage_ != Stage::kDone && std::exchange(ticket, ticket_) != ticket_;)
    Step();
  return stage_ == Stage::kDone ? std::optional(outcome_) : std::nullopt;
}

void DaemonSwap::Enter(Stage stage, Duration limit) {
  log::Debug(
      "a replacement has reached a stage",
      {{"daemon", control::ComponentName(slot_.component)}, {"stage", static_cast<int>(stage)}});
  stage_ = stage;
  ticket_ = daemons_.NewTicket();
  limit_.StartAt(Clock::now() + limit);  // Reading a binary may have made this turn long.
}

void DaemonSwap::Step() {
  switch (stage_) {
    case Stage::kCheck:
      return Check();
    case Stage::kOverlap:
      return Overlap();
    case Stage::kDrain:
      return Drain();
    case Stage::kSettle:
    case Stage::kFlush:
      return Prepare();
    case Stage::kHandOver:
    case Stage::kHold:
      return Hold();
    case Stage::kStop:
      return Stop();
    case Stage::kTrial:
      return Trial();
    case Stage::kDiscard:
      return Discard();
    case Stage::kFallBack:
      return FallBack();
    case Stage::kDone:
      return;
  }
}

void DaemonSwap::Check() {
  const Child& successor = slot_.other;
  if (!successor.running()) return Reject("it ended while starting: " + successor.exit_reason);
  if (!successor.connected) {
    if (expired()) Reject("it did not start within " + Text(timeout_));
    return;
  }
  if (const absl::Status status = CheckCompatible(slot_.build, successor.build); !status.ok())
    return Reject(std::string(status.message()));
  if (slot_.component == Component::kApi) {
    daemons_.Admit(slot_.other);
    Enter(Stage::kOverlap, timeout_);
  } else if (slot_.component == Component::kWal) {
    // Nothing need be held: Raft keeps what is unsynced, and a leader's followers commit meanwhile.
    Enter(Stage::kStop, kExitTimeout);
  } else {
    Enter(Stage::kSettle, kPrepareTimeout);
  }
}

void DaemonSwap::Overlap() {
  if (!AwaitReady()) return;
  Promote();
  // Long enough for any request that waits for the cluster to get its answer.
  const Duration grace = config_.RequestTimeout() + kMargin;
  daemons_.Stop(slot_.other, grace);
  Enter(Stage::kDrain, grace + kExitTimeout);
}

void DaemonSwap::Drain() {
  if (slot_.other.running() && !expired()) return;
  slot_.other.Kill();
  Enter(Stage::kDiscard, kExitTimeout);
}

// A new Raft process makes the applier flush, as stopping the applier does. So in both cases a
// flush beforehand shortens the pause.
void DaemonSwap::Prepare() {
  if (!slot_.other.running()) return Reject("it ended while starting: " + slot_.other.exit_reason);
  holding_ = true;
  const bool settling = stage_ == Stage::kSettle;
  if (!AllDone(settling ? Component::kApi : Component::kApply, Kind::kPrepare) && !expired())
    return;
  if (settling) return Enter(Stage::kFlush, kPrepareTimeout);
  Enter(slot_.component == Component::kRaft ? Stage::kHandOver : Stage::kHold,
        config_.RequestTimeout() + kMargin);
}

// There is no way back from here: a Raft process that has handed over never leads again.
void DaemonSwap::Hold() {
  const bool handing_over = stage_ == Stage::kHandOver;
  const bool done = handing_over ? AllDone(Component::kRaft, Kind::kHandOver)
                                 : AllDone(Component::kApi, Kind::kHold);
  // A predecessor that has died can finish nothing, so go straight on to its successor.
  if (!done && slot_.child.running()) {
    if (!expired()) return;
    log::Warn(handing_over ? "replacing Raft without having handed over leadership"
                           : "replacing a daemon while requests are still in flight");
  }
  if (handing_over) return Enter(Stage::kHold, config_.RequestTimeout() + kMargin);
  Enter(Stage::kStop, kExitTimeout);
}

void DaemonSwap::Stop() {
  Child& predecessor = slot_.child;
  if (!std::exchange(slot_.vacated, true)) {
    slot_.restart_timer.Cancel();
    // Detach it now, or Raft would mistake the time that it takes to exit for a stall.
    if (predecessor.running()) daemons_.Detach(predecessor);
    daemons_.Stop(predecessor);
  }
  if (!predecessor.running()) {
    if (slot_.other.running()) daemons_.Admit(slot_.other);
    // Raft waits for up to an election timeout to hear of a leader.
    return Enter(Stage::kTrial, timeout_ + config_.election_timeout);
  }
  if (!expired()) return;
  if (std::exchange(killed_, true)) {
    slot_.vacated = false;  // Its death will count as a crash.
    return Reject("the running process cannot be stopped, even by SIGKILL");
  }
  log::Warn("killing a daemon that did not stop in time", {{"daemon", predecessor.name()}});
  predecessor.Kill();
  Enter(Stage::kStop, kExitTimeout);
}

void DaemonSwap::Trial() {
  if (!AwaitReady()) return;
  Promote();
  Enter(Stage::kDone, {});
}

void DaemonSwap::Discard() {
  if (slot_.other.running() && !expired()) return;
  // If the successor has not exited even now, Daemons fills the slot once it does.
  if (!std::exchange(slot_.vacated, false) || slot_.other.running()) return Enter(Stage::kDone, {});
  ++slot_.restarts;
  daemons_.Start(slot_);
  Enter(Stage::kFallBack, timeout_ + config_.election_timeout);
}

void DaemonSwap::FallBack() {
  if (slot_.child.ready || expired()) Enter(Stage::kDone, {});
}

bool DaemonSwap::AllDone(Component component, Kind task) {
  bool done = true;
  for (Child* child : daemons_.Running(component)) {
    if (child->admitted) done &= daemons_.Task(*child, {task, {slot_.component}}, ticket_);
  }
  return done;
}

bool DaemonSwap::AwaitReady() {
  const Child& successor = slot_.other;
  if (!successor.running()) {
    Reject("it ended before it was ready: " + successor.exit_reason);
  } else if (!successor.ready && expired()) {
    Reject("it was not ready within " + Text(timeout_) + " (--upgrade-timeout)");
  }
  return outcome_.ok() && successor.ready;
}

void DaemonSwap::Reject(const std::string& reason) {
  outcome_ = absl::FailedPreconditionError(reason);
  if (!slot_.vacated) Release();
  slot_.other.Kill();
  Enter(Stage::kDiscard, kExitTimeout);
}

void DaemonSwap::Promote() {
  std::swap(slot_.child, slot_.other);
  slot_.program = slot_.child.program;
  slot_.build = slot_.child.build;
  slot_.restart_timer.Cancel();
  slot_.backoff = {};
  slot_.early_crashes = 0;
  ++slot_.restarts;
}

void DaemonSwap::Release() {
  if (!std::exchange(holding_, false)) return;
  for (const Child* child : daemons_.Running(Component::kApi)) {
    if (child->connected && child->admitted) daemons_.Order(*child, {.kind = Kind::kRelease});
  }
}

}  // namespace bulkhead::supervisor
