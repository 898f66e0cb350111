#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <cstdlib>
#include <functional>

#include "shared/base/time.h"

namespace bulkhead::applier {

// A lane is a queue of background work with its own threads. Each kind of work has a lane, so that
// a long task cannot delay an urgent task of another kind.
enum class Lane : uint8_t {
  kFlush,
  kSnapshot,
  kRead,     // The first few steps of each read, for which a client waits.
  kScan,     // Low priority, in short steps.
  kReclaim,  // Low priority, and may take minutes.
};
inline constexpr size_t kLaneCount = 5;

// The applier's clock, timer, threads and exit. Tests and the simulator supply their own.
//
// A "turn" is one pass of the event loop: some messages and finished tasks, and then OnTurnEnd.
class Host {
 public:
  virtual ~Host() = default;

  // Reads the clock. After a stall, this is well past the time at which the turn began.
  virtual TimePoint Now() = 0;

  // Asks for a turn at `when`, in place of any earlier request. TimePoint::max() asks for none.
  virtual void WakeAt(TimePoint when) = 0;

  // Runs `work` on any thread, or at once. Then, in a later turn, runs `done` on the applier's
  // thread, unless the applier has been stopped. Callers bound how much they have outstanding.
  virtual void Run(Lane lane, std::function<void()> work, std::function<void()> done) = 0;

  // Ends the applier, from any thread. DataLoss and FailedPrecondition need an operator; with any
  // other code a fresh process may do better.
  [[noreturn]] void Fail(const absl::Status& reason) {
    OnFailure(reason);
    std::abort();
  }

 protected:
  // Must not return. It may throw, after which the applier can only be destroyed.
  virtual void OnFailure(const absl::Status& reason) = 0;
};

}  // namespace bulkhead::applier
