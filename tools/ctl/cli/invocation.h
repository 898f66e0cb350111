#pragma once

#include <absl/status/status.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/ctl/cli/connection_flags.h"

namespace bulkhead::ctl {

// The flags that every command takes, before or after its name, or from ETCDCTL_* variables.
struct Globals {
  std::string write_out = "simple";
  bool hex = false;
  ConnectionFlags connection;
};

struct Invocation : Globals {
  std::vector<std::string> words;          // The arguments that are not flags.
  std::optional<size_t> words_before_end;  // How many came before "--", if that was given.
};

// What a command does. An error is printed, and the program exits with its ExitCode.
using Action = std::function<absl::Status(const Invocation&)>;

}  // namespace bulkhead::ctl
