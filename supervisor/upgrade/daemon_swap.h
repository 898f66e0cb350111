#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>

#include "supervisor/member/daemons.h"

namespace bulkhead::supervisor {

// Replaces one daemon without failing a request, or else leaves the last good build in its place.
//
// Each stage looks at the processes as they now are, rather than waiting for an event, so any of
// them may die at any point. Each has a time limit.
class DaemonSwap {
 public:
  // `timeout` is how long the successor may take to start, and again to become ready.
  DaemonSwap(EventLoop& loop, Daemons& daemons, const Config& config, Slot& slot,
             std::shared_ptr<const Program> program, Duration timeout);
  // If the swap is unfinished, this kills a successor that is not ready yet. The caller must be
  // stopping the member, and so deal with the other processes.
  ~DaemonSwap();

  // For each turn's end. Returns the outcome once there is one.
  std::optional<absl::Status> Advance();

 private:
  enum class Stage : uint8_t {
    kCheck,  // The successor starts, and reports its versions.
    // A front end:
    kOverlap,  // Both processes accept connections.
    kDrain,    // The predecessor finishes its calls.
    // Any other daemon, of which two must never run at once:
    kSettle,    // Front ends finish long answers. Nothing is held yet.
    kFlush,     // The applier flushes its store.
    kHandOver,  // Raft only: it gives up leadership.
    kHold,      // Front ends hold new requests, and finish their writes.
    kStop,      // The predecessor exits.
    kTrial,     // The successor is admitted, and must become ready.
    // After a rejection, or a front end's drain:
    kDiscard,   // The process that is not wanted exits.
    kFallBack,  // The last good build starts again.
    kDone,
  };

  void Enter(Stage stage, Duration limit);
  bool expired() const { return !limit_.running(); }
  void Step();
  void Check();
  void Overlap();
  void Drain();
  void Prepare();
  void Hold();
  void Stop();
  void Trial();
  void Discard();
  void FallBack();

  // Gives the stage's task to every daemon of a component. Returns whether all have finished.
  bool AllDone(ipc::Component component, control::Kind task);
  // Rejects a successor that has died, or is not ready in time. Returns whether it is ready.
  bool AwaitReady();
  void Reject(const std::string& reason);
  void Promote();
  void Release();

  Daemons& daemons_;
  const Config& config_;
  Slot& slot_;
  const Duration timeout_;
  Stage stage_ = Stage::kCheck;
  Timer limit_;
  uint64_t ticket_ = 0;  // New for each stage.
  bool holding_ = false;
  bool killed_ = false;  // The predecessor did not stop in time, and has been killed.
  absl::Status outcome_;
};

}  // namespace bulkhead::supervisor
