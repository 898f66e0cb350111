#pragma once

#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"

namespace bulkhead::applier {

// Starts to split a bucket of the store's KeyCountIndex in the background, if a bucket has grown
// too large and no split is under way. Call it at the end of each turn.
void SplitFullBucket(Host& host, Store& store);

}  // namespace bulkhead::applier
