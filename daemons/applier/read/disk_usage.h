#pragma once

#include <memory>

#include "daemons/applier/read/read_job.h"
#include "daemons/applier/read/response.h"
#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::applier {

// Answers DiskUsage from the index by key, and so reads no large value. The request must be valid.
std::unique_ptr<ReadJob> NewDiskUsageJob(const operationspb::UsageRequest& request,
                                         const Header& header, int64_t compact_revision);

}  // namespace bulkhead::applier
