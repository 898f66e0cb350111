#pragma once

#include <absl/status/status.h>

#include <csignal>
#include <deque>

#include "shared/control/socket.h"
#include "shared/loop/event_loop.h"
#include "supervisor/child.h"
#include "supervisor/data_dir.h"
#include "supervisor/hang.h"
#include "supervisor/listeners.h"
#include "supervisor/log_writer.h"
#include "supervisor/settings.h"

namespace bulkhead::supervisor {

// How the supervisor's process should end: by `signal` if that is not 0, or else with `status`.
struct Ending {
  int status = 0;
  int signal = 0;
};

// The signals that every thread must block, since Supervisor reads them from a descriptor.
sigset_t SupervisedSignals();

// Starts the daemons, joins them with rings, replaces those that die, and stops them in order.
class Supervisor {
 public:
  Supervisor(const Settings& settings, const DataDir& data_dir, const Listeners& listeners,
             LogWriter& log_writer);

  // Returns once every daemon has gone.
  absl::StatusOr<Ending> Run();

 private:
  struct Slot {
    Slot(Supervisor& supervisor, Child opened);

    Child child;
    Backoff backoff;
    HangDetector hang_detector;
    Timer restart_timer;
    TimePoint started_at;
    int crashes = 0;  // In a row, each after a short run.
    bool connected = false;
    bool owes_answer = false;  // Its hello, or a pong.
    bool told_to_stop = false;
  };

  absl::Status Open();
  void Start(Slot& slot);
  void Join(Child& first, Child& second);
  void OnSignal();
  void OnExit(Slot& slot, int wait_status);
  void ScheduleRestart(Slot& slot);
  void CheckForHangs();
  void ServeControl();
  void ServeLogs();
  void OnReport(Slot& slot, control::Kind kind);
  void Order(const Slot& slot, const control::Message& message);
  void BeginStop(Ending ending);
  void ContinueStop();
  void OnStopTimeout();

  const Settings& settings_;
  Config config_;
  const DataDir& data_dir_;
  const Listeners& listeners_;
  LogWriter& log_writer_;
  EventLoop loop_;
  control::Sockets sockets_;
  control::Sockets::Id control_socket_ = 0;
  control::Sockets::Id log_socket_ = 0;
  Fd signals_;
  std::deque<Slot> slots_;  // In the order of stopping.
  std::optional<Ending> ending_;
  bool handing_over_ = false;
  Timer stop_timer_;
  Timer hang_timer_;
};

}  // namespace bulkhead::supervisor
