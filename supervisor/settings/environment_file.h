#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/raw_setting.h"

namespace bulkhead::supervisor {

// The assignments in a file in the form of systemd's EnvironmentFile, in order.
absl::StatusOr<std::vector<RawSetting>> ReadEnvironmentFile(const std::string& path,
                                                            Warnings& warnings);

// Splits at spaces outside quotes, as systemd does with a variable in ExecStart.
absl::StatusOr<std::vector<std::string>> SplitWords(const RawSetting& variable);

}  // namespace bulkhead::supervisor
