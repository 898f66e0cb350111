#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// `discover`, which the supervisor runs so that it need not link gRPC or a resolver itself.
void AddDiscoverCommand(Command root);

}  // namespace bulkhead::ctl
