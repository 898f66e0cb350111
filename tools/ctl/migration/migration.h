#pragma once

#include <optional>

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

void AddMigrationCommands(Command root);
void AddMigrationCheck(Command migration);
void AddMigrationExport(Command migration);

// What a supervisor runs before it adopts etcd's files. Returns the exit status, or nothing for any
// other command line.
std::optional<int> ServeStartCheck(int argc, char** argv);

}  // namespace bulkhead::ctl
