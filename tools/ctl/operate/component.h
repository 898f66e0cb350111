#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// `component list`, `component restart`, `component upgrade` and `reload`.
void AddComponentCommands(Command root);

}  // namespace bulkhead::ctl
