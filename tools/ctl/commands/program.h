#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string>
#include <vector>

#include "shared/base/time.h"

// The commands that we run for the user.
namespace bulkhead::ctl {

// Runs a program with no shell and no standard input. `variables` are NAME=VALUE. An error's exit
// code is the program's.
absl::Status RunProgram(std::vector<std::string> words, std::vector<std::string> variables);

// The same, but once `must_stop` is true, or this process dies, the program and all its descendants
// get SIGTERM, and SIGKILL after `grace`. This returns when they are gone.
absl::Status RunProgramUntil(std::vector<std::string> words, std::vector<std::string> variables,
                             const std::function<bool()>& must_stop, Duration grace);

}  // namespace bulkhead::ctl
