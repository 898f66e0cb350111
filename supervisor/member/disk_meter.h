#pragma once

#include "shared/config/config.h"

namespace bulkhead::supervisor {

// From now on, keeps the metrics of how much disk the store and the log take, and how much is free.
// That runs on a thread which nobody waits for, since a hung disk can block it.
void StartDiskMeter(const Config& config);

}  // namespace bulkhead::supervisor
