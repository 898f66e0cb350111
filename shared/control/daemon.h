#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/config/config.h"
#include "shared/control/protocol.h"
#include "shared/ipc/port.h"
#include "shared/loop/event_loop.h"
#include "shared/tls/material.h"

namespace bulkhead::control {

struct Listener {
  ListenerKind kind{};
  Fd socket;
  Schemes schemes = Schemes::kPlain;
};

// A daemon's connection to its supervisor: configuration, sockets, rings, logging and orders. A
// daemon's main makes this object before anything else, builds its logic, and calls Run.
class Daemon {
 public:
  // A task's handler calls this when it has finished, at once or later.
  using Done = std::function<void()>;

  // Exits with a message unless a supervisor started this process. Blocks until the configuration
  // arrives. A daemon that is to replace another gets it only once its `formats` have been found
  // compatible, and its turn has come.
  Daemon(int argc, char** argv, ipc::Component component, Formats formats = {});
  ~Daemon();

  const Config& config() const;
  EventLoop& loop();
  // What other daemons see as Peer::session.
  uint64_t session() const;
  // Raft gets the peer sockets, and front ends the rest.
  std::vector<Listener> TakeListeners();
  // A descriptor that the supervisor gives to every daemon, or -1.
  int SharedFile(const std::string& name) const;

  // `prepare` gets the contents of this daemon's TLS files, if it has any, now and after each
  // change. The current contents are installed before this returns.
  void OnTls(tls::Prepare prepare);

  // After a reload, which may have changed config(): see CopyLiveSettings.
  void OnLiveSettings(std::function<void()> handler);

  // Raft only: give up leadership, if it has any to give, then call HandedOver.
  void OnHandOver(std::function<void()> handler);
  void HandedOver();
  // The handler must lead to loop().Stop(), which is also the default. A member stops its front
  // ends, Raft, the applier and the WAL writer, in that order.
  // Its argument is zero unless a front end has a successor, and then how long it may drain.
  void OnStop(std::function<void(Duration grace)> handler);
  // Before a daemon is replaced: see kPrepare, kHold and kRelease. By default there is nothing to
  // do.
  void OnPrepare(std::function<void(ipc::Component replaced, Done done)> handler);
  void OnHold(std::function<void(ipc::Component replaced, Done done)> handler);
  void OnRelease(std::function<void()> handler);
  // Tells the supervisor that this daemon is doing its job. A successor that never does is
  // rejected. Only the first call counts.
  void ReportReady();

  // Runs the loop, connecting `endpoint` to the other daemons, until it is stopped. The main then
  // makes its state durable and returns 0.
  void Run(ipc::Endpoint& endpoint);

  // Each of these logs the reason and ends the process at once, from any thread.
  // A fresh process may do better, as after a failed sync.
  [[noreturn]] void Restart(const absl::Status& reason);
  // Only an operator can help, as with damaged files. The member stops with status 1.
  [[noreturn]] void FailMember(const absl::Status& reason);
  // The member has been removed from its cluster, and stops with status 0.
  [[noreturn]] void RetireMember(const absl::Status& reason);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bulkhead::control
