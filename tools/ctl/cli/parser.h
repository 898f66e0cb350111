#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

#include "tools/ctl/cli/command_tree.h"

namespace bulkhead::ctl {

struct Parsed {
  CommandNode* command;
  bool wants_help = false;
};

// Sets the flags given, and the invocation's words. The rules are etcdctl's: flags go anywhere
// before "--", a switch takes a value only after "=", and any other flag takes the next word
// whatever it looks like. `parsed.command` is set even on failure.
absl::Status Parse(std::vector<std::string> arguments, Parsed& parsed, Invocation& invocation);
// Sets the flags of the groups above `command` from their ETCDCTL_* variables.
absl::Status ReadEnvironment(CommandNode& command);
std::string VariableOf(const Option& option);
// Checks the number of words and the required flags, and sets the positional options.
absl::Status BindWords(CommandNode& command, const std::vector<std::string>& words);

}  // namespace bulkhead::ctl
