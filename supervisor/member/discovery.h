#pragma once

#include <absl/status/statusor.h>

#include "supervisor/log/log_writer.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// Fills in the initial cluster, if it is to be discovered. A member with no log looks the cluster
// up, which can take for ever, and records the result in the data directory. A member with a log
// reads that record, since it may have stopped before it founded the cluster.
//
// SIGTERM and SIGINT must be blocked. If either arrives first, its number is returned, and
// otherwise 0.
absl::StatusOr<int> Discover(Settings& settings, bool is_new, LogWriter& log_writer);

}  // namespace bulkhead::supervisor
