#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "daemons/applier/database.h"
#include "shared/bolt/reader.h"
#include "shared/etcd_files/database.h"

namespace bulkhead::applier {

// Fills an empty database from etcd's, and does not flush it. The index, term and members are the
// summary's, which the caller may have changed. A `bump` above 0 raises the revision by that much
// and compacts there. History that etcd had yet to remove is left for the compactor.
absl::Status Import(const bolt::Reader& source, const etcd_files::Summary& summary, uint64_t bump,
                    Database& database, const etcd_files::ProgressFn& report);

}  // namespace bulkhead::applier
