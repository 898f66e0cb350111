#pragma once

#include <absl/status/status.h>

#include "shared/config/config.h"

namespace bulkhead {

// The checks on --initial-cluster, which matter only until the member has an identity. The
// supervisor makes them before it creates anything. Raft makes them too, because a first start that
// failed leaves a log with no identity in it.
absl::Status CheckInitialCluster(const Config& config);

}  // namespace bulkhead
