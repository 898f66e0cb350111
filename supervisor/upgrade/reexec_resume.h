#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "supervisor/member/reexec_state.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// The only argument of a supervisor in a trial run. Any other program refuses it, whereas with our
// usual arguments that program might start working on our data directory.
inline constexpr const char* kReexecTrialFlag = "--rehearse-takeover";

control::Build SupervisorBuild();

// The main function of a trial run. Reads a ReexecState from standard input as a successor would,
// and prints its encoded Build, or else what is wrong. Changes nothing.
int RunReexecTrial();

// Execs the state's next program or, failing that, its previous program. Call it from the main
// thread, because the daemons' PR_SET_PDEATHSIG is tied to that thread.
[[noreturn]] void ExecSuccessor(const ReexecFiles& reexec);

// The new supervisor's side of a re-exec. Until Complete is called, a failure, a crash or a hang
// makes the process exec the previous supervisor, and the daemons notice nothing.
class ReexecResume {
 public:
  // Null for an ordinary start. Call it before there are threads.
  static std::unique_ptr<ReexecResume> Begin(char** argv);

  const ReexecState& state() const { return state_; }
  // The settings that were in force. No settings file is read, since it may have changed.
  const Settings& settings() const { return settings_; }
  // Empty, unless this is the previous supervisor running again: then why the new one failed.
  const std::string& rejection() const { return rejection_; }

  // Execs the previous supervisor. Returns only if there is none to go back to.
  void Fail(const absl::Status& reason) const;
  // Gives up the way back, and closes the state's descriptors.
  void Complete();

 private:
  ReexecResume() = default;
  absl::Status Read();

  Fd file_;
  ReexecState state_;
  Settings settings_;
  std::string rejection_;
};

}  // namespace bulkhead::supervisor
