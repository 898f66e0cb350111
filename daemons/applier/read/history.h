#pragma once

#include <memory>

#include "daemons/applier/read/read_job.h"
#include "daemons/applier/store/format.h"

namespace bulkhead::applier {

// Reads one page of past events: an ipc::HistoryPage and what follows it. `progress` is the view's.
std::unique_ptr<ReadJob> NewHistoryJob(KeyRange range, int64_t first_revision, bool with_prev_kv,
                                       const Progress& progress);

}  // namespace bulkhead::applier
