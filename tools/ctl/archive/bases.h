#pragma once

#include <absl/status/statusor.h>

#include <functional>

#include "shared/archive/catalog.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// The present time, rounded up to what the commands print.
archive::Mark MarkNow(const operationspb::Position& position);

// Saves a member's store as a base. After an error nothing of it is left.
absl::StatusOr<archive::File> TakeBase(Client& client, const disk::Path& dir, uint64_t cluster_id,
                                       const std::function<bool()>& cancelled);

// Removes the files that no moment from `oldest` on needs. The newest base always stays.
absl::Status Prune(const disk::Path& dir, absl::Time oldest);

}  // namespace bulkhead::ctl
