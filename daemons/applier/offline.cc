#include "daemons/applier/offline.h"

#include "daemons/applier/offline_import.h"

namespace bulkhead::applier {

offline::Commands OfflineCommands() {
  return {
      {"adopt", AdoptCommand},
      {"restore", RestoreCommand},
  };
}

}  // namespace bulkhead::applier
