#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/time.h"
#include "shared/control/protocol.h"

namespace bulkhead::supervisor {

// Puts /dev/null on any of the descriptors 0 to 2 that is closed, for us and our daemons. Otherwise
// a socket, a ring or a data file would take its number, and receive what is written to stderr.
void FillClosedStandardStreams();

// Chooses the pause before each restart of one daemon.
class Backoff {
 public:
  // No pause after a run that lasted; after each short one, twice the last.
  Duration After(Duration lifetime);
  // Short runs in a row.
  int failures() const { return failures_; }

 private:
  int failures_ = 0;
};

// One daemon's place in the member, which a series of processes fills.
class Child {
 public:
  // Opens the program, found beside our own. Every run starts from that descriptor, so replacing
  // the file cannot change what a crash brings back.
  static absl::StatusOr<Child> Open(ipc::Component component);

  // Starts a process, under a new session, with `setup` and `fds` waiting on its link.
  absl::Status Start(control::Message setup, const std::vector<int>& fds);
  // A process that cannot take the message is hung or dying, and is killed.
  void Send(const control::Message& message, const std::vector<int>& fds = {});
  void Kill() const;
  // Call once the process has been reaped. Returns its last words, if it had any.
  std::string Reaped();

  bool running() const { return pid_ > 0; }
  pid_t pid() const { return pid_; }
  const ipc::Peer& peer() const { return peer_; }
  const char* name() const { return control::ComponentName(peer_.component); }

 private:
  Child(ipc::Component component, Fd program) : peer_{component, 0}, program_(std::move(program)) {}

  ipc::Peer peer_;
  Fd program_;
  Fd link_;
  pid_t pid_ = 0;
};

}  // namespace bulkhead::supervisor
