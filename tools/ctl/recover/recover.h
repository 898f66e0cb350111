#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddHistoryCommand(Command root);
void AddUndeleteCommand(Command root);

}  // namespace bulkhead::ctl
