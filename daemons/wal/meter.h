#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "daemons/wal/directory.h"

namespace bulkhead::wal {

// Writes and syncs a batch, times both, and warns if the sync is slow.
absl::Status WriteAndSyncMetered(File& file, uint64_t offset, std::string_view bytes);

}  // namespace bulkhead::wal
