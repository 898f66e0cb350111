#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "shared/control/operator.h"
#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// The flags with which a command finds a member that runs on this host.
class MemberFlags {
 public:
  explicit MemberFlags(Duration timeout) : timeout_(timeout) {}

  // This must last as long as the command's action.
  void AddTo(Command& command);
  // An error means that no reply came.
  absl::StatusOr<control::OperatorReply> Ask(const control::OperatorRequest& request) const;

 private:
  std::string data_dir_;
  int64_t pid_ = 0;
  Duration timeout_;
  mutable absl::StatusOr<control::MemberClient> only_member_;  // Looked for once.
};

}  // namespace bulkhead::ctl
