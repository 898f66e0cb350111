#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "daemons/applier/store/database.h"

namespace bulkhead::applier {

// Fills the empty database `to` from `from`, which has the rows of format 1, and flushes it. Each
// row becomes the same row of format 2, so all revisions, counts and hashes stay, and a purge goes
// on from where it was. `report` is told now and then what percentage is done.
absl::Status ConvertFromFormat1(const Database& from, Database& to,
                                absl::FunctionRef<void(int percent)> report);

}  // namespace bulkhead::applier
