#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "supervisor/member/daemons.h"
#include "supervisor/member/reexec_state.h"

namespace bulkhead::supervisor {

// Prepares for the supervisor's re-exec. It first runs the new binary in a process of its own, to
// check that it can read the saved state. Then it has the daemons hold their log lines back.
class ReexecTrial {
 public:
  ReexecTrial(EventLoop& loop, Daemons& daemons, const Program& next, const ReexecFiles& draft,
              Duration timeout);
  // Unless the exec follows, the caller must then call Daemons::Resume.
  ~ReexecTrial();

  // For each turn's end. Returns the outcome once there is one.
  std::optional<absl::Status> Advance();

 private:
  absl::Status StartTrial(const Program& next, const ReexecFiles& draft);
  absl::Status CheckTrial(int wait_status) const;

  Daemons& daemons_;
  Timer limit_;
  pid_t trial_pid_ = 0;
  Fd output_;
  std::optional<absl::Status> verdict_;
  uint64_t park_ticket_ = 0;
};

}  // namespace bulkhead::supervisor
