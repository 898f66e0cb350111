#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <vector>

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

using AddCommandsFunction = std::function<void(Command root)>;

// Parses the command line with the commands that `add_commands` adds, and runs the one chosen.
int Run(int argc, char** argv, const AddCommandsFunction& add_commands);

// The same for a line of input, as in `txn`, which has no global flags. An error in parsing has no
// exit code.
absl::Status RunLine(const std::vector<std::string>& words,
                     const AddCommandsFunction& add_commands);

}  // namespace bulkhead::ctl
