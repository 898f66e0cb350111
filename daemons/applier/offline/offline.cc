#include "daemons/applier/offline/offline.h"

#include "daemons/applier/offline/offline_etcd.h"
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
      {"inspect-etcd", InspectEtcdCommand},
      {"restore", RestoreCommand},
      {"verify", VerifyCommand},
      {"export-etcd", ExportEtcdCommand},
      {"export-history", ExportHistoryCommand},
      {"export-keys", ExportKeysCommand},
      {"export-snapshot", ExportSnapshotCommand},
  };
}

}  // namespace bulkhead::applier
