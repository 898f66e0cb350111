#pragma once

#include <string>

#include "tools/ctl/cli/command_tree.h"

namespace bulkhead::ctl {

std::string HelpText(const CommandNode& command);
// help, options, completion and manual.
void AddHelpCommands(CommandNode& root);

}  // namespace bulkhead::ctl
