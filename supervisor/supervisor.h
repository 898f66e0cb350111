#pragma once

#include <absl/status/status.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "shared/loop/event_loop.h"
#include "supervisor/member/certificates.h"
#include "supervisor/member/daemons.h"
#include "supervisor/member/monitor.h"
#include "supervisor/member/operator_server.h"
#include "supervisor/member/shutdown.h"
#include "supervisor/process/observer.h"
#include "supervisor/process/prioritizer.h"
#include "supervisor/process/service_manager.h"
#include "supervisor/settings/settings.h"
#include "supervisor/upgrade/upgrader.h"

namespace bulkhead::supervisor {

// The signals that every thread must block, since Supervisor reads them from a descriptor.
sigset_t SupervisedSignals();

// The supervisor's loop: it puts the parts together, and passes signals on to them.
class Supervisor {
 public:
  Supervisor(const Settings& settings, const DataDir& data_dir, const Listeners& listeners,
             LogWriter& log_writer, std::vector<std::string> command_line);

  // Returns once every daemon has exited, or it is time to exec. `resume` is null unless this
  // supervisor has replaced an earlier one by exec.
  absl::StatusOr<Ending> Run(ReexecResume* resume);

 private:
  absl::Status Open(const ReexecResume* resume);
  void OnSignal();
  void OnTurnEnd();
  void NoticeReadiness();
  void CheckForHangs();
  void BeginStop(Ending ending);
  control::OperatorReply List();

  Settings settings_;  // Those in force.
  Config& config_;
  const DataDir& data_dir_;
  EventLoop loop_;
  std::vector<Observer*> observers_;
  Prioritizer prioritizer_;
  ServiceManager service_manager_;
  Daemons daemons_;
  Certificates certificates_{loop_, daemons_};
  OperatorServer operators_;
  Upgrader upgrader_;
  Monitor monitor_;
  Fd signals_;
  Timer hang_timer_;
  TimePoint started_at_;
  bool announced_ready_ = false;
  std::optional<Ending> ending_;
  std::optional<Shutdown> shutdown_;
};

}  // namespace bulkhead::supervisor
