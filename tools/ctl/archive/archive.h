#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// archive, and archive status.
void AddArchiveCommands(Command root);
void AddArchiveStatus(Command archive);

}  // namespace bulkhead::ctl
