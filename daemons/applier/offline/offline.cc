#include "daemons/applier/offline/offline.h"

#include "daemons/applier/offline/offline_export.h"
#include "daemons/applier/offline/offline_import.h"
#include "daemons/applier/offline/offline_inspect.h"

namespace bulkhead::applier {

offline::Commands OfflineCommands() {
  return {
      {"adopt", AdoptCommand},
      {"defrag", DefragCommand},
      {"dump", DumpCommand},
      {"hashkv", HashKvCommand},
      {"restore", RestoreCommand},
      {"verify", VerifyCommand},
      {"export-history", ExportHistoryCommand},
      {"export-keys", ExportKeysCommand},
      {"export-snapshot", ExportSnapshotCommand},
  };
}

}  // namespace bulkhead::applier
