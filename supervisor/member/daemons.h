#pragma once

#include <absl/status/status.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shared/control/socket.h"
#include "shared/loop/event_loop.h"
#include "supervisor/log/log_writer.h"
#include "supervisor/member/data_dir.h"
#include "supervisor/member/listeners.h"
#include "supervisor/member/reexec_state.h"
#include "supervisor/process/child.h"
#include "supervisor/process/observer.h"
#include "supervisor/process/prioritizer.h"

namespace bulkhead::supervisor {

// How the supervisor's process should end: by `signal` if that is not 0, or else with `status`. If
// `reexec` is set, it execs the next supervisor instead.
struct Ending {
  int status = 0;
  int signal = 0;
  std::shared_ptr<ReexecFiles> reexec;
};

// One daemon's place in the member, which a series of processes fills.
struct Slot {
  Slot(EventLoop& loop, ipc::Component component, std::function<void(Slot&)> restart)
      : component(component),
        restart_timer(loop, [this, restart = std::move(restart)] { restart(*this); }) {}

  const ipc::Component component;
  // The last build that was known to be good, from which a crash is restarted, and that build's
  // versions.
  std::shared_ptr<const Program> program;
  control::Build build;

  Child child;
  // During a planned replacement: the successor on trial, and then the predecessor on its way out.
  Child other;
  // A DaemonSwap has stopped `child`, and will fill the slot itself.
  bool vacated = false;

  Backoff backoff;
  Timer restart_timer;
  uint64_t restarts = 0;  // Planned or not.
  uint64_t crashes = 0;
  int early_crashes = 0;  // In a row, each after a short run.
};

// The member's processes: starts them, joins them with rings, talks to them, passes their log lines
// on, and restarts those that die.
class Daemons {
 public:
  struct Context {
    EventLoop& loop;
    Config& config;
    const DataDir& data_dir;
    const Listeners& listeners;
    LogWriter& log_writer;
    Prioritizer& prioritizer;
    const std::vector<Observer*>& observers;
    std::function<void(Ending)> end_member;
  };

  Daemons(Context context, uint64_t frontends);

  // Opens the control sockets.
  absl::Status Open();
  // Gives `file` to each daemon started from now on, as Daemon::SharedFile(name). It outlives the
  // supervisor's exec, so look in shared_files() before making it.
  void Share(const std::string& name, Fd file) { shared_files_[name] = std::move(file); }
  const std::map<std::string, Fd>& shared_files() const { return shared_files_; }

  // For the supervisor's exec.
  void Save(ReexecFiles& reexec) const;
  // Separate from Save, because closing a duplicate of one of these files, as discarding a trial's
  // state does, would release our POSIX locks on it.
  void SaveSharedFiles(ReexecFiles& reexec) const;
  void Restore(const ReexecState& state);
  // Tells the daemons to send their log lines again after kPark, and repeats that until each
  // answers.
  void Resume();
  // Whether some daemon has not answered Resume yet.
  bool resuming();

  // In the order of stopping.
  std::deque<Slot>& slots() { return slots_; }
  std::vector<Child*> Running();
  std::vector<Child*> Running(ipc::Component component);

  // Starts the slot's last good program.
  void Start(Slot& slot);
  // Starts `slot.other`, which says hello and then waits to be admitted.
  absl::Status StartStandby(Slot& slot, std::shared_ptr<const Program> program);
  // Gives a daemon its rings to the others, and its configuration once it has said hello.
  void Admit(Child& child);
  // Tells the other daemons to close their rings to `child`. They carry on as if it had died.
  void Detach(const Child& child);
  // From now on, nothing that dies is restarted.
  void StopRestarting();

  // An order that the socket does not take is sent after the daemon's next report.
  void Order(const Child& child, const control::Message& message);
  // Sends every configured daemon the settings of the Config that a reload changes.
  void PassOnLiveSettings();
  // Sends `child` a task, which is an order that it answers when done, unless it cannot take orders
  // yet or has had this `ticket` already. Returns whether it has finished. Call it in every turn
  // until then. Tickets come from NewTicket.
  bool Task(Child& child, control::Message task, uint64_t ticket);
  uint64_t NewTicket() { return ++last_ticket_; }
  // Asks `child` to stop. If it has not been configured it has nothing to save, and is killed.
  void Stop(Child& child, Duration grace = {});

  // Reads the daemons' reports and log lines. Call it at the end of each turn.
  void Serve();
  // For SIGCHLD.
  void Reap();
  // For each of HangDetector's checks.
  void CheckForHangs();

  // Called for every process that is reaped, daemon or not.
  std::function<void(pid_t pid, int wait_status)> on_reaped;

 private:
  Slot& AddSlot(ipc::Component component);
  void RepeatResume();
  bool TrySend(const Child& child, std::string_view order);
  void SendUnsent(const Child& child);
  absl::Status Spawn(Child& child, ipc::Component component,
                     std::shared_ptr<const Program> program);
  void Join(const Child& first, const Child& second);
  void Configure(const Child& child);
  void ServeLogs();
  void OnReport(Slot& slot, Child& child, const control::Message& message);
  void OnExit(Slot& slot, Child& child, int wait_status);
  void OnCrash(Slot& slot, int wait_status);
  void ScheduleRestart(Slot& slot);

  Context context_;
  control::Sockets sockets_;
  control::Sockets::Id control_socket_ = 0;
  control::Sockets::Id log_socket_ = 0;
  std::deque<ReadWatch> watches_;
  std::map<std::string, Fd> shared_files_;
  std::deque<Slot> slots_;
  std::map<uint64_t, std::deque<std::string>> unsent_;  // Encoded orders, by session.
  uint64_t last_ticket_;
  bool restarting_ = true;
  uint64_t resume_ticket_ = 0;
  Timer resume_timer_{context_.loop, [this] { RepeatResume(); }};
};

}  // namespace bulkhead::supervisor
