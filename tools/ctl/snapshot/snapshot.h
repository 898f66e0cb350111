#pragma once

#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// snapshot save, status and restore.
void AddSnapshotCommands(Command root);

// Each of the three, on the command "snapshot".
void AddSnapshotSave(Command snapshot);
void AddSnapshotStatus(Command snapshot);
void AddSnapshotRestore(Command snapshot);

}  // namespace bulkhead::ctl
