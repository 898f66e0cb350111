#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "supervisor/member/daemons.h"
#include "supervisor/member/reexec_state.h"

namespace bulkhead::supervisor {

// Makes ready for the supervisor's own replacement: has the new program rehearse its takeover in a
// process apart, and then has the daemons keep their log lines back.
class ReexecTrial {
 public:
  ReexecTrial(EventLoop& loop, Daemons& daemons, const Program& next, const ReexecFiles& draft,
              Duration timeout);
  // Unless the exec follows, the daemons need Daemons::Resume.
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
