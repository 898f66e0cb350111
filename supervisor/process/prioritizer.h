#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <map>
#include <set>
#include <string>

#include "supervisor/process/cgroups.h"
#include "supervisor/process/observer.h"
#include "supervisor/settings/priority_settings.h"

namespace bulkhead::supervisor {

// Gives each daemon its priorities. A priority that no flag sets is derived from the supervisor's
// own, so `nice bulkhead` and a unit's Nice= move the whole member. Nothing here fails: each
// setting that the kernel refuses is logged once.
class Prioritizer : public Observer {
 public:
  explicit Prioritizer(const PrioritySettings& settings) { Configure(settings); }

  // Sets the cgroup and the priorities of every thread of a daemon. Call it for a new daemon before
  // its exec, so that its threads inherit them and it needs no privilege of its own.
  void Apply(ipc::Component component, pid_t process);

  // Why each flag that was given is not in force, by "--name". It starts afresh with new settings.
  const std::map<std::string, std::string>& refusals() const { return refusals_; }

  void OnStarted(const Child& child) override;
  void OnExit(const Child& child, pid_t pid, bool planned) override;
  void OnSettings(const Settings& settings) override;

 private:
  // Sets the sub-groups' weights and limits.
  void Configure(const PrioritySettings& settings);
  void ConfigureGroup(ipc::Component component);
  // Warns, once, if `status` is an error. `given` is the value of the component's flag for
  // `setting`, or empty if that flag was left out.
  void Report(const absl::Status& status, ipc::Component component, const std::string& setting,
              const std::string& given);

  PrioritySettings settings_;
  absl::StatusOr<Cgroups> cgroups_;
  std::map<pid_t, ipc::Component> daemons_;
  std::map<std::string, std::string> refusals_;
  std::set<std::string> reported_;
};

}  // namespace bulkhead::supervisor
