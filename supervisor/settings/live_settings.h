#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/settings.h"

// The settings of a member that is running.
namespace bulkhead::supervisor {

// Gives `running` those of `fresh` that can change without a restart. Returns the flags that
// differ.
struct SettingChanges {
  std::vector<std::string> applied;
  std::vector<std::string> need_restart;
};
SettingChanges ApplyLiveSettings(const Settings& fresh, Settings& running);

// From a Settings::description, which lacks the secrets: only the daemons' `config` needs those.
absl::StatusOr<Settings> RestoreSettings(const std::string& description, Config config);

}  // namespace bulkhead::supervisor
