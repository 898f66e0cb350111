#pragma once

#include "tools/ctl/command.h"

namespace bulkhead::ctl {

void AddTopCommand(Command root);

}  // namespace bulkhead::ctl
