#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddDuCommand(Command root);

}  // namespace bulkhead::ctl
