#pragma once

#include <string>
#include <vector>

#include "daemons/wal/contents.h"
#include "daemons/wal/directory.h"

namespace bulkhead::wal {

// What a directory holds, as it reads now. Part of it may exist only in the page cache.
struct Recovered {
  uint64_t end() const { return tail_offset + tail.size(); }

  Contents contents;
  // Consecutive, oldest first. Empty for a new log.
  std::vector<SegmentHeader> segments;
  // The last segment's last batch, which may never have been synced, and where it begins. The log
  // ends with it.
  std::string tail;
  uint64_t tail_offset = 0;
  // The size of what a torn write left after `tail`. It is no part of the log.
  uint64_t torn_bytes = 0;
  // Spares, and segments whose removal was interrupted.
  std::vector<std::string> leftovers;
};

// Reads and checks the whole log, changing nothing. Damage other than a torn last batch is
// DATA_LOSS. No segment with a capacity below `recycled_capacity` may be a recycled file.
absl::StatusOr<Recovered> Recover(Directory& directory,
                                  uint64_t recycled_capacity = kSegmentBytesMax);

}  // namespace bulkhead::wal
