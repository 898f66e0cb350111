#include "tools/ctl/snapshot/snapshot.h"

namespace bulkhead::ctl {

void AddSnapshotCommands(Command root) {
  const Command snapshot = root.Add("snapshot", "Save, check and restore backups.");
  AddSnapshotSave(snapshot);
  AddSnapshotStatus(snapshot);
  AddSnapshotRestore(snapshot);
}

}  // namespace bulkhead::ctl
