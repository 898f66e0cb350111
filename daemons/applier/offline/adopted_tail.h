#pragma once

#include <absl/status/status.h>

#include <memory>
#include <string>

#include "daemons/applier/store/database.h"

namespace bulkhead::applier {

// Fails if the converted log in `records_path` has an entry that `database` has yet to apply, and
// that etcd 3.5 and 3.6 allow or forbid according to their patch release. Either guess could be
// wrong on every member alike, and so lose a write or admit a forbidden one unnoticed.
absl::Status CheckAdoptedTail(Host& host, std::shared_ptr<Database> database,
                              const std::string& records_path);

}  // namespace bulkhead::applier
