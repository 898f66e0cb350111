#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/time.h"
#include "shared/control/protocol.h"
#include "supervisor/process/hang.h"
#include "supervisor/process/program.h"

namespace bulkhead::supervisor {

// Puts /dev/null on any of the descriptors 0 to 2 that is closed, for us and our daemons. Otherwise
// a socket, a ring or a data file would take its number, and receive what is written to stderr.
void FillClosedStandardStreams();

// "exit status 1", or "killed by signal 9".
std::string DescribeExit(int wait_status);

// Chooses the pause before each restart of one daemon.
class Backoff {
 public:
  // Returns no pause after a long run. After each short run in a row the pause doubles, up to a
  // limit.
  Duration After(Duration lifetime);
  // Short runs in a row.
  int failures() const { return failures_; }

 private:
  int failures_ = 0;
};

// One run of a daemon. It is not running before Start or after Reaped.
struct Child {
  // Starts `program` with a new session id, and with `setup` and `fds` waiting on its link. The
  // process is held until `before_exec` has returned, and can gain no privileges.
  //
  // Call it only from the main thread: a daemon dies with the thread that forked it, and no other
  // thread survives the supervisor's exec.
  absl::Status Start(control::Message setup, const std::vector<int>& fds,
                     std::function<void(pid_t)> before_exec);
  // A process that cannot take the message is hung or dying, and is killed.
  void Send(const control::Message& message, const std::vector<int>& fds = {}) const;
  void Kill() const;
  // Call once the process has been reaped. Sets `exit_reason` and `backtrace`.
  void Reaped(int wait_status);

  bool running() const { return pid > 0; }
  ipc::Component component() const { return peer.component; }
  const char* name() const { return control::ComponentName(peer.component); }

  ipc::Peer peer;
  std::shared_ptr<const Program> program;
  pid_t pid = 0;
  Fd link;
  TimePoint started_at;

  // These become true in this order, except that `admitted` usually comes before `connected`. Only
  // a standby, which is a successor waiting for its turn, connects first.
  bool connected = false;  // It has said hello, and so `build` is known.
  bool admitted = false;   // It has rings to the others, and gets its configuration.
  bool ready = false;
  bool told_to_stop = false;
  control::Build build;
  std::string exit_reason;
  std::string backtrace;  // Empty unless it crashed.

  // Its ZeroMQ sockets may not have reconnected since the supervisor's exec, so an order could be
  // lost.
  bool resuming = false;
  bool owes_answer = true;  // We are waiting for its hello, or for a pong.
  HangDetector hang_detector;
  TimePoint answered_at;  // Its last hello or pong.
  bool hung = false;      // We have killed it as hung.
  // The tickets of the last task that it was given, and of the last that it finished.
  uint64_t ticket_given = 0;
  uint64_t ticket_done = 0;
};

}  // namespace bulkhead::supervisor
