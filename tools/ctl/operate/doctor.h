#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddDoctorCommand(Command root);

}  // namespace bulkhead::ctl
