#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "supervisor/member/daemons.h"
#include "supervisor/upgrade/reexec_state.h"

namespace bulkhead::supervisor {

// Makes ready for the supervisor's own replacement: has the new program rehearse its takeover in a
// process apart, and then has the daemons keep their log lines back.
class Succession {
 public:
  Succession(EventLoop& loop, Daemons& daemons, const Program& next, const Bequest& draft,
             Duration timeout);
  // Unless the exec follows, the daemons need Daemons::Resume.
  ~Succession();

  // For each turn's end. Returns the outcome once there is one.
  std::optional<absl::Status> Advance();

 private:
  absl::Status Rehearse(const Program& next, const Bequest& draft);
  absl::Status Judge(int wait_status) const;

  Daemons& daemons_;
  Timer limit_;
  pid_t rehearsal_ = 0;
  Fd output_;
  std::optional<absl::Status> verdict_;
  uint64_t park_ticket_ = 0;
};

}  // namespace bulkhead::supervisor
