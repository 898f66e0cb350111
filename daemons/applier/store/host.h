#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <cstdlib>
#include <functional>

#include "shared/base/time.h"

namespace bulkhead::applier {

// Background work is kept apart by kind, so that a long task cannot delay an urgent one.
enum class Lane : uint8_t {
  kFlush,
  kSnapshot,
  kScan,     // Low priority, in short steps.
  kReclaim,  // Low priority, and may take minutes.
};
inline constexpr size_t kLaneCount = 4;

// All that the applier needs from its process, apart from ports and files.
class Host {
 public:
  virtual ~Host() = default;

  // The time at this instant, which after a stall is not that at which the turn began.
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
