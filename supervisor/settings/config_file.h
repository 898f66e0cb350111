#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/raw_setting.h"

namespace bulkhead::supervisor {

// Reads a file in etcd's YAML or JSON form. An error names the file, and the line if it has one.
absl::StatusOr<RawSettings> ReadConfigFile(const std::string& path, Warnings& warnings);

}  // namespace bulkhead::supervisor
