#pragma once

#include <absl/status/status.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "shared/loop/event_loop.h"
#include "supervisor/certificates.h"
#include "supervisor/daemons.h"
#include "supervisor/monitor.h"
#include "supervisor/observer.h"
#include "supervisor/operator_server.h"
#include "supervisor/prioritizer.h"
#include "supervisor/service_manager.h"
#include "supervisor/settings.h"
#include "supervisor/shutdown.h"

namespace bulkhead::supervisor {

// The signals that every thread must block, since Supervisor reads them from a descriptor.
sigset_t SupervisedSignals();

// The supervisor's loop: it puts the parts together, and passes signals on to them.
class Supervisor {
 public:
  Supervisor(const Settings& settings, const DataDir& data_dir, const Listeners& listeners,
             LogWriter& log_writer);

  // Returns once every daemon has gone.
  absl::StatusOr<Ending> Run();

 private:
  absl::Status Open();
  void OnSignal();
  void OnTurnEnd();
  void NoticeReadiness();
  void CheckForHangs();
  void BeginStop(Ending ending);
  control::OperatorReply List();

  const Settings& settings_;
  Config config_;
  const DataDir& data_dir_;
  EventLoop loop_;
  std::vector<Observer*> observers_;
  Prioritizer prioritizer_;
  ServiceManager service_manager_;
  Daemons daemons_;
  Certificates certificates_{loop_, daemons_};
  OperatorServer operators_;
  Monitor monitor_;
  Fd signals_;
  Timer hang_timer_;
  TimePoint started_at_;
  std::optional<Ending> ending_;
  std::optional<Shutdown> shutdown_;
};

}  // namespace bulkhead::supervisor
