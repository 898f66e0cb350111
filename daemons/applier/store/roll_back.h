#pragma once

#include <absl/status/status.h>

#include <memory>

#include "daemons/applier/store/database.h"

namespace bulkhead::applier {

// Takes back every change after `revision`, newest first. Those are the changes of an entry that
// was half applied when its applier stopped, and that the log will bring again. A crash during this
// leaves less to take back.
absl::Status RollBack(const std::shared_ptr<Database>& database, int64_t revision);

}  // namespace bulkhead::applier
