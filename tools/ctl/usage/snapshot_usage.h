#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::ctl {

// What DiskUsage would answer for a snapshot file. The file is in order of revision, so its keys
// are sorted first: in memory up to `memory_bytes`, and beyond that in $TMPDIR.
absl::StatusOr<operationspb::UsageResponse> UsageOfSnapshot(
    const std::string& path, const operationspb::UsageRequest& request,
    size_t memory_bytes = 64 << 20);

}  // namespace bulkhead::ctl
