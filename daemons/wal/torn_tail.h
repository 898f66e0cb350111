#pragma once

#include <absl/status/statusor.h>

#include <cstdint>

#include "daemons/wal/segment_reader.h"

namespace bulkhead::wal {

// The last segment's whole records, as far as they follow each other without a gap.
struct WholeRecords {
  uint64_t last_batch = 0;  // Where the last record's batch begins.
  uint64_t end = 0;
};

// Judges what follows the whole records. Returns the size of the remains of a torn write, which is
// 0 if there are none, or DATA_LOSS if no torn write can have left these bytes.
absl::StatusOr<uint64_t> MeasureTornTail(SegmentReader& reader, const WholeRecords& whole,
                                         bool may_be_recycled);

}  // namespace bulkhead::wal
