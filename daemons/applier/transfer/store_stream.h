#pragma once

#include <memory>

#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"
#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::applier {

operationspb::Position PositionOf(const Progress& progress);

// Answers ReadStore. Unlike etcd's snapshot, its chunks hold all that later entries depend on, such
// as tokens and which grant of a lease is the current one.
std::unique_ptr<ReadJob> NewStoreStreamJob(const Progress& progress, const Header& header);

}  // namespace bulkhead::applier
