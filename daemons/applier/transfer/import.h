#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "daemons/applier/store/database.h"
#include "daemons/applier/transfer/restored_cluster_id.h"
#include "shared/bolt/reader.h"
#include "shared/etcd_files/database.h"

namespace bulkhead::applier {

// A restore's --bump-revision. An `amount` above 0 raises the revision by that much, and compacts
// there.
struct Bump {
  uint64_t amount = 0;
  bool by_clock = false;  // See Store::SettleRestoredRevision.
};

// Fills an empty database from etcd's, and does not flush it. The index, term and members are the
// summary's, which the caller may have changed. History that etcd had yet to remove is left for
// the compactor. All that is imported is also added to `id`.
absl::Status Import(const bolt::Reader& source, const etcd_files::Summary& summary, Bump bump,
                    Database& database, RestoredClusterId& id,
                    const etcd_files::ProgressFn& report);

}  // namespace bulkhead::applier
