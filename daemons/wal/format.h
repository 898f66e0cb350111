#pragma once

#include <absl/status/statusor.h>

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The bytes of a log segment, as docs/formats.md describes them.
namespace bulkhead::wal {

static_assert(std::endian::native == std::endian::little,
              "headers are stored as they are laid out");

inline constexpr uint64_t kFormatVersion = 1;
inline constexpr std::string_view kSegmentSuffix = ".seg";
inline constexpr uint64_t kPayloadBytesMax = UINT32_MAX;
// Only segments of this size are recycled. Recovery assumes that a smaller segment began as zeros,
// so raising this would make it misjudge the logs of earlier releases.
inline constexpr uint64_t kSegmentBytesMax = 32 << 20;
// A batch that enters a block is padded with zeros to the block's end.
inline constexpr uint64_t kBlockBytes = 4096;

std::string SegmentName(uint64_t sequence);
// Nothing unless SegmentName gives exactly this name.
std::optional<uint64_t> ParseSegmentName(const std::string& name);

struct SegmentHeader {
  uint64_t magic = 0;
  uint64_t version = 0;
  uint64_t sequence = 0;
  // Part of every record's checksum, so that bytes left from a file's earlier use mean nothing.
  uint64_t salt = 0;
  uint64_t capacity = 0;  // Bytes preallocated.
  // The end of the prelude: the records that repeat the identity, hard state and mark. They were
  // durable before the file got its name.
  uint64_t prelude_end = 0;
  // Where the segment before this one ends: whatever else it holds is not part of the log.
  uint64_t previous_end = 0;
  uint64_t previous_salt = 0;
  // The log's last entry when this segment began.
  uint64_t last_index = 0;
  uint64_t last_term = 0;
  uint64_t checksum = 0;
};

// Fills in the magic number, the version and the checksum.
std::string EncodeSegmentHeader(SegmentHeader header);
// `bytes` has the size of a header.
absl::StatusOr<SegmentHeader> DecodeSegmentHeader(std::string_view bytes);

enum class RecordType : uint8_t {
  kEntry = 1,      // index, term, extra (its kind) and payload.
  kIdentity = 2,   // payload.
  kHardState = 3,  // index (the commit index), term and extra (the vote).
  kMark = 4,       // index, term, extra (whether it resets the log) and payload.
  kSeal = 5,       // The writer stopped cleanly.
  kLink = 6,       // The next segment exists.
};

struct Record {
  RecordType type{};
  uint64_t index = 0;
  uint64_t term = 0;
  uint64_t extra = 0;
  std::string_view payload;
  // All of the segment before this offset was durable before this record was written.
  uint64_t synced = 0;
};

struct RecordHeader {
  uint64_t checksum;  // Of the rest and the payload, seeded with the salt and the offset.
  uint8_t type;
  uint8_t reserved;
  uint16_t tag;  // From the salt: lets a search for records pass quickly over other bytes.
  uint32_t payload_bytes;
  uint64_t synced;
  uint64_t index;
  uint64_t term;
  uint64_t extra;
};

static_assert(sizeof(SegmentHeader) == 88 && sizeof(RecordHeader) == 48);

// Appends to `out` the record that belongs at `offset` of the segment with this salt.
void EncodeRecord(const Record& record, uint64_t salt, uint64_t offset, std::string& out);
// The first offset in `bytes` at which a record header would fit and have the right tag. If there
// is none, the last offset at which a header would fit. `bytes` must hold at least one header.
size_t SkipToTag(std::string_view bytes, uint64_t salt);
// The size of the whole record, if the bytes at `header` could begin one at `offset`.
std::optional<uint64_t> PlausibleRecordBytes(const char* header, uint64_t salt, uint64_t offset);
// Nothing if the checksum is wrong. `bytes` is a whole plausible record; the payload points into
// it.
std::optional<Record> DecodeRecord(std::string_view bytes, uint64_t salt, uint64_t offset);

}  // namespace bulkhead::wal
