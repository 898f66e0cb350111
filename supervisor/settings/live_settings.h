#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/settings.h"

// The settings of a member that is running.
namespace bulkhead::supervisor {

// The flags whose values differ, as "--name".
struct SettingChanges {
  std::vector<std::string> applied;
  std::vector<std::string> need_restart;
};
// Copies to `running` the settings of `fresh` that can change without a restart.
SettingChanges ApplyLiveSettings(const Settings& fresh, Settings& running);

// Rebuilds the settings from a Settings::description. That lacks the secrets, but only the daemons
// need them, and `config` has them.
absl::StatusOr<Settings> RestoreSettings(const std::string& description, Config config);

}  // namespace bulkhead::supervisor
