#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/raw_setting.h"

namespace bulkhead::supervisor {

// Reads the command line, the variables, and the files that they name, and settles which wins. Text
// that cannot be read is INVALID_ARGUMENT.
absl::StatusOr<RawSettings> GatherRawSettings(const std::vector<std::string>& arguments,
                                              const std::vector<std::string>& environment,
                                              Warnings& warnings);

}  // namespace bulkhead::supervisor
