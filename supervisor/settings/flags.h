#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// Reads the command line (without the program's name), the ETCD_* variables among `environment` and
// the files that they name, and checks the result as a whole. A setting that cannot be read is
// INVALID_ARGUMENT. It changes nothing, so a reload can call it again.
absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& arguments,
                                      const std::vector<std::string>& environment,
                                      std::vector<std::string>& warnings);

std::string HelpText();
// The tables that end docs/configuration.md.
std::string FlagReference();

}  // namespace bulkhead::supervisor
