#include "supervisor/settings/live_settings.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "supervisor/settings/flag_table.h"

namespace bulkhead::supervisor {
namespace {

// Values by "--flag".
std::map<std::string, std::string> Parse(const std::string& description) {
  std::map<std::string, std::string> values;
  for (const absl::string_view line : absl::StrSplit(description, '\n', absl::SkipEmpty())) {
    std::pair<std::string, std::string> flag = absl::StrSplit(line, absl::MaxSplits('=', 1));
    values.insert(std::move(flag));
  }
  return values;
}

bool IsLive(const std::string& name) {
  if (name == "--use-cgroups") return false;  // A split cgroup cannot be merged.
  return name == "--log-level" || name == "--upgrade-timeout" || name.starts_with("--audit-log") ||
         name == "--warning-apply-duration" || name == "--warning-unary-request-duration" ||
         std::ranges::any_of(PriorityFlags(),
                             [&](const Flag& flag) { return "--" + flag.name == name; });
}

}  // namespace

SettingChanges ApplyLiveSettings(const Settings& fresh, Settings& running) {
  SettingChanges changes;
  std::map<std::string, std::string> values = Parse(running.description);
  for (const auto& [name, value] : Parse(fresh.description)) {
    // A flag that is newer than the supervisor that started the member has had its default.
    const Flag* flag = FindFlag(name.substr(2));
    std::string& old = values.try_emplace(name, flag ? flag->default_value : value).first->second;
    if (old == value) continue;
    if (IsLive(name)) old = value;
    (IsLive(name) ? changes.applied : changes.need_restart).push_back(name);
  }
  running.description.clear();
  for (const auto& [name, value] : values)
    absl::StrAppend(&running.description, name, "=", value, "\n");
  running.config.log_level = fresh.config.log_level;
  CopyLiveSettings(fresh.config, running.config);
  running.upgrade_timeout = fresh.upgrade_timeout;
  running.priorities.components = fresh.priorities.components;
  return changes;
}

absl::StatusOr<Settings> RestoreSettings(const std::string& description, Config config) {
  const std::map<std::string, std::string> values = Parse(description);
  Settings settings;
  Warnings ignored;
  for (const Flag& flag : FlagTable()) {
    if (!flag.set) continue;
    const auto found = values.find("--" + flag.name);
    const bool known = found != values.end() && !flag.is_secret;
    const absl::Status status =
        flag.set(known ? found->second : flag.default_value, settings, ignored);
    if (status.ok()) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("it does not accept the value of --", flag.name, ": ", status.message()));
  }
  settings.config = std::move(config);
  settings.description = description;
  return settings;
}

}  // namespace bulkhead::supervisor
