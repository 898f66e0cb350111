#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddMigrationCommands(Command root);
void AddMigrationCheck(Command migration);
void AddMigrationExport(Command migration);

}  // namespace bulkhead::ctl
