#pragma once

#include "shared/offline/job.h"

// The applier's offline mode: see shared/offline/protocol.h.
namespace bulkhead::applier {

offline::Commands OfflineCommands();

}  // namespace bulkhead::applier
