#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddTopCommand(Command root);

}  // namespace bulkhead::ctl
