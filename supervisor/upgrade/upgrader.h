#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "supervisor/member/operator_server.h"
#include "supervisor/process/prioritizer.h"
#include "supervisor/upgrade/daemon_swap.h"
#include "supervisor/upgrade/reexec_resume.h"
#include "supervisor/upgrade/reexec_trial.h"

namespace bulkhead::supervisor {

// Carries out "restart", "upgrade" and "reload": one request at a time, and one component at a time
// within it. If one component's new build is rejected, the other components are still replaced.
class Upgrader {
 public:
  struct Context {
    EventLoop& loop;
    Settings& settings;
    Daemons& daemons;
    OperatorServer& operators;
    const Prioritizer& prioritizer;
    const std::vector<Observer*>& observers;
    std::vector<std::string> command_line;
    // Adds the rest of the supervisor's state.
    std::function<void(ReexecFiles&)> save_other_parts;
  };

  explicit Upgrader(Context context);

  // Call one of these first. Open gives each slot the program on disk; Restore gives it the program
  // that it had before the re-exec.
  absl::Status Open();
  void Restore(const ReexecResume& resume);

  // For SIGHUP. If a request is under way, the reload follows it.
  void ReloadSoon() { reload_wanted_ = true; }
  // For each turn's end. Returns the sealed state when it is time to exec.
  std::shared_ptr<ReexecFiles> Advance();
  // Gives up what is under way, and refuses what comes later.
  void OnStopping();

  // How often the supervisor has replaced itself.
  uint64_t restarts() const { return restarts_; }

 private:
  struct Job {
    Caller caller;
    bool is_reload = false;
    bool is_restart = false;  // Start the running builds again, whatever is on disk.
    std::deque<Slot*> steps;  // Null for the supervisor, which is last.
    std::vector<std::string> notes;
    std::vector<std::string> errors;
  };

  void OnRequest(const control::OperatorRequest& request, Caller caller);
  absl::Status Plan(const control::OperatorRequest& request, Job& job);
  absl::Status Reread();
  void BeginStep();
  void EndStep(const absl::Status& outcome);
  void Report(const std::string& name, const std::string& version, const absl::Status& outcome);
  void Finish();
  absl::StatusOr<std::shared_ptr<ReexecFiles>> SaveState(bool is_draft);

  Context context_;
  std::string own_path_;
  std::shared_ptr<const Program> own_program_;
  uint64_t restarts_ = 0;
  bool reload_wanted_ = false;
  bool stopping_ = false;
  Timer resume_limit_;  // Runs while the daemons are reconnecting after an exec.

  std::optional<Job> job_;
  // The rest belong to the step under way.
  std::shared_ptr<const Program> next_program_;
  std::string previous_version_;
  std::optional<DaemonSwap> swap_;
  std::optional<ReexecTrial> trial_;
};

}  // namespace bulkhead::supervisor
