#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "tools/bench/options.h"

namespace bulkhead::bench {

struct CommandLine {
  Options options;
  std::string help;  // If not empty, print this instead of running anything.
};

// `arguments` leaves out the program's name. An error names the flag that is wrong.
absl::StatusOr<CommandLine> ParseCommandLine(const std::vector<std::string>& arguments);

}  // namespace bulkhead::bench
