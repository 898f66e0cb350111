#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings.h"

namespace bulkhead::supervisor {

// Reads the command line (without the program's name) and the ETCD_* variables among `environment`,
// and checks the result as a whole. A flag that cannot be read is INVALID_ARGUMENT; settings that
// do not make sense are FAILED_PRECONDITION.
absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& arguments,
                                      const std::vector<std::string>& environment,
                                      std::vector<std::string>& warnings);

std::string HelpText();

}  // namespace bulkhead::supervisor
