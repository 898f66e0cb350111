#pragma once

#include "tests/sim/cluster.h"

namespace bulkhead::sim {

// One step of a run with auth: rights change through some members, while strangers try all.
void StirAuth(Cluster& cluster);

}  // namespace bulkhead::sim
