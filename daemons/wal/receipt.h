#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "daemons/wal/directory.h"
#include "daemons/wal/format.h"

// A receipt says how far the last segment has been synced, which the segment cannot say of its last
// batch. It is written after each sync and is never synced itself: whichever version a power cut
// leaves is true. It has a file of its own, so that it adds no block to the segment's syncs and is
// not lost together with the segment's end.
namespace bulkhead::wal {

// It has a spare's suffix, because the log is complete without it.
inline constexpr const char* kReceiptName = "synced.tmp";

// Creates the file if need be, and blanks it.
absl::StatusOr<std::unique_ptr<File>> OpenReceiptFile(Directory& directory);

// All of the segment before `end` must be durable.
absl::Status WriteReceipt(File& file, const SegmentHeader& segment, uint64_t end);

// The offset up to which the segment was synced, or 0 if there is no sound receipt for it.
absl::StatusOr<uint64_t> ReadReceipt(Directory& directory, const SegmentHeader& segment);

}  // namespace bulkhead::wal
