#pragma once

#include <absl/status/status.h>
#include <sys/types.h>

#include "shared/control/protocol.h"
#include "supervisor/process/child.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// A part of the supervisor that follows the member's life. All calls come from the loop's thread.
class Observer {
 public:
  virtual ~Observer() = default;

  // Just after the fork. Also for each daemon that an earlier supervisor has handed over.
  virtual void OnStarted(const Child& /*child*/) {}
  // `child.pid` is 0 by now. `planned` is false for a crash, except that of a successor on trial.
  virtual void OnExit(const Child& /*child*/, pid_t /*pid*/, bool /*planned*/) {}
  // Just before a daemon is sent its configuration, after which it begins to serve.
  virtual void OnConfiguring(const Child& /*child*/) {}
  // Every message from a daemon.
  virtual void OnReport(const Child& /*child*/, const control::Message& /*message*/) {}

  // The member is serving clients. Called once, and again after each re-exec.
  virtual void OnMemberReady() {}
  virtual void OnStopping() {}

  virtual void OnReloading() {}
  // The settings have been read again, and are valid.
  virtual void OnSettings(const Settings& /*settings*/) {}
  // The reload's last replacement is over. After a re-exec this comes without an OnReloading.
  virtual void OnReloaded(const absl::Status& /*outcome*/) {}
};

}  // namespace bulkhead::supervisor
