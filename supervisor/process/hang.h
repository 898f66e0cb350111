#pragma once

#include <sys/types.h>

#include <cstdint>

#include "shared/ipc/port.h"

namespace bulkhead::supervisor {

// What the kernel says that a process is doing.
struct Activity {
  bool stopped = false;  // By a signal.
  bool held = false;     // A thread waits for a device, or a debugger has it.
  // A thread is running, or is in a system call other than a wait for a lock or an event.
  bool occupied = false;
  uint64_t main_thread_ticks = 0;
};

Activity ReadActivity(pid_t pid);

// Decides when a daemon whose loop has stopped answering pings is hung. It counts checks rather
// than time, so that a pause of the whole machine gets no daemon killed.
class HangDetector {
 public:
  static constexpr int kChecksPerTimeout = 5;

  void OnAnswer() { strikes_ = 0; }

  // Call for each check at which a ping is unanswered. Returns whether the daemon is hung.
  bool OnSilence(ipc::Component component, const Activity& activity);

 private:
  int strikes_ = 0;
  uint64_t ticks_ = 0;
};

}  // namespace bulkhead::supervisor
