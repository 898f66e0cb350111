#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "supervisor/member/reexec_state.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// The only argument of a supervisor that is being tried out. Any other program refuses it, where
// with our own arguments it might set to work on our data directory.
inline constexpr const char* kReexecTrialFlag = "--rehearse-takeover";

control::Build SupervisorBuild();

// The main for kReexecTrialFlag. Reads an inheritance from standard input as a successor would, and
// writes its encoded Build, or else what is wrong. Changes nothing.
int RunReexecTrial();

// Becomes the bequest's next program, or failing that its previous one. Call it from the main
// thread, which is the one that the daemons would die with.
[[noreturn]] void ExecSuccessor(const ReexecFiles& reexec);

// The successor's side of the exec. Until Complete, a failure, a crash or a hang makes the process
// its predecessor again, and the daemons notice nothing.
class ReexecResume {
 public:
  // Null for an ordinary start. Call it before there are threads.
  static std::unique_ptr<ReexecResume> Begin(char** argv);

  const ReexecState& state() const { return state_; }
  // Those that were in force. No file is read, since it may have changed.
  const Settings& settings() const { return settings_; }
  // If this is the predecessor again, why.
  const std::string& rejection() const { return rejection_; }

  // Returns only if there is no predecessor to go back to.
  void Fail(const absl::Status& reason) const;
  // Closes the inheritance's descriptors.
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
