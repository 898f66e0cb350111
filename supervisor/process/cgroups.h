#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <string>
#include <utility>

#include "shared/ipc/port.h"

namespace bulkhead::supervisor {

// The member's part of the cgroup v2 tree: a sub-group for each component, and one for the
// supervisor, because a group that passes controllers to its children may hold no process itself.
// We never remove the sub-groups: whoever delegated the group does.
class Cgroups {
 public:
  // Makes the sub-groups in the group that we were started in, or finds those that we made before a
  // re-exec. Fails, having changed nothing, unless that group was delegated to us and holds only
  // this member.
  static absl::StatusOr<Cgroups> Claim();

  absl::Status Add(ipc::Component component, pid_t process) const;
  // `file` is such as "cpu.weight". Its controller is enabled if need be.
  absl::Status Set(ipc::Component component, const std::string& file,
                   const std::string& value) const;

  const std::string& dir() const { return dir_; }

 private:
  explicit Cgroups(std::string dir) : dir_(std::move(dir)) {}

  std::string DirOf(ipc::Component component) const;

  std::string dir_;
};

}  // namespace bulkhead::supervisor
