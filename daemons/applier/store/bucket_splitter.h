#pragma once

#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Starts to split a stretch of the store's tally in the background, if one has grown too long and
// no split is under way. Call it at the end of each turn.
void SplitTally(Host& host, Store& store);

}  // namespace bulkhead::applier
