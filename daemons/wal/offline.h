#pragma once

#include "shared/offline/job.h"

// The WAL writer's offline mode: see shared/offline/protocol.h.
namespace bulkhead::wal {

// "import" makes a log in its empty directory from the file `records`, of offlinepb.LogRecord.
offline::Commands OfflineCommands();

}  // namespace bulkhead::wal
