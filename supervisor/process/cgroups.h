#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <string>
#include <utility>

#include "shared/ipc/port.h"

namespace bulkhead::supervisor {

// The member's own part of the cgroup v2 tree: a sub-group for each component, and one for the
// supervisor, since a group that shares out its controllers may hold no process itself. Whoever
// delegated the group removes it, with these.
class Cgroups {
 public:
  // Divides the group that we were started in, or finds that we did so before replacing ourselves.
  // Touches nothing, and says why, unless that group was delegated and holds only this member.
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
