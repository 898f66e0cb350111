#include "daemons/wal/torn_tail.h"

#include <algorithm>
#include <optional>

#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

// The unit that we assume reaches the disk whole or not at all. A disk's sector is a multiple of
// it; persistent memory tears at cache lines.
constexpr uint64_t kSectorBytes = 64;

uint64_t RoundUp(uint64_t offset, uint64_t unit) { return (offset + unit - 1) / unit * unit; }

// Up to where the file is known to have held zeros before the torn batch was written.
uint64_t ZerosEnd(const SegmentReader& reader, const WholeRecords& whole, bool may_be_recycled) {
  if (!may_be_recycled) return reader.file_bytes();
  // A batch that enters a block fills the rest of it with zeros, but a prelude does not. The torn
  // batch may be the one that the last whole record belongs to.
  const uint64_t block = whole.last_batch / kBlockBytes * kBlockBytes;
  if (block < reader.header().prelude_end) return 0;
  return std::min(RoundUp(whole.last_batch, kBlockBytes), reader.file_bytes());
}

// Whether some sector of the record in [begin, end) looks unwritten: all zeros from the record's
// start or the sector's, whichever is later, to the sector's end.
absl::StatusOr<bool> HasBlankSector(SegmentReader& reader, uint64_t begin, uint64_t end) {
  for (uint64_t at = begin, size = 0; at < end; at += size) {
    size = std::min(RoundUp(at + 1, kSectorBytes), reader.file_bytes()) - at;
    const auto bytes = reader.Fetch(at, size);
    RETURN_IF_ERROR(bytes.status());
    if (bytes->substr(0, size).find_first_not_of('\0') == std::string_view::npos) return true;
  }
  return false;
}

// Where the record at `offset` would end, if its header is plausible.
absl::StatusOr<std::optional<uint64_t>> ClaimedEnd(SegmentReader& reader, uint64_t offset) {
  if (offset + sizeof(RecordHeader) > reader.file_bytes()) return std::nullopt;
  const auto bytes = reader.Fetch(offset, sizeof(RecordHeader));
  RETURN_IF_ERROR(bytes.status());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a whole header was fetched.
  const auto size = PlausibleRecordBytes(bytes->data(), reader.header().salt, offset);
  if (!size) return std::nullopt;
  return offset + *size;
}

struct Extent {
  uint64_t begin = UINT64_MAX;
  uint64_t end = 0;
};

// From the first to the last whole record beyond the bad one at `offset`. It is damage if one of
// them says that the bad record had been synced.
absl::StatusOr<Extent> LaterRecords(SegmentReader& reader, uint64_t offset) {
  Extent found;
  // The bad record's size cannot be trusted, so every later offset is a candidate.
  for (uint64_t at = offset + 1; at + sizeof(RecordHeader) <= reader.file_bytes();) {
    const auto bytes = reader.Fetch(at, sizeof(RecordHeader));
    RETURN_IF_ERROR(bytes.status());
    at += SkipToTag(*bytes, reader.header().salt);
    const auto read = reader.TryRead(at);
    RETURN_IF_ERROR(read.status());
    const std::optional<Record>& record = *read;
    if (record && record->synced > offset) return reader.BadSyncedRecord(offset);
    if (record) found = {std::min(found.begin, at), at + RecordBytes(*record)};
    at = record ? found.end : at + 1;
  }
  return found;
}

// The end of the last byte in the range that is not zero, or else `begin`.
absl::StatusOr<uint64_t> NonZeroEnd(SegmentReader& reader, uint64_t begin, uint64_t end) {
  uint64_t found = begin;
  for (uint64_t at = begin; at < end;) {
    const auto bytes = reader.Fetch(at, 1);
    RETURN_IF_ERROR(bytes.status());
    const std::string_view part = bytes->substr(0, end - at);
    const size_t last = part.find_last_not_of('\0');
    if (last != std::string_view::npos) found = at + last + 1;
    at += part.size();
  }
  return found;
}

}  // namespace

absl::StatusOr<uint64_t> MeasureTornTail(SegmentReader& reader, const WholeRecords& whole,
                                         bool may_be_recycled) {
  const uint64_t offset = whole.end;
  const auto later = LaterRecords(reader, offset);
  RETURN_IF_ERROR(later.status());
  const auto claimed_end = ClaimedEnd(reader, offset);
  RETURN_IF_ERROR(claimed_end.status());
  const auto written_end = NonZeroEnd(reader, offset, ZerosEnd(reader, whole, may_be_recycled));
  RETURN_IF_ERROR(written_end.status());

  // Over zeros, a torn write either stops short of the record's end, or leaves a blank sector. A
  // torn header may claim any size, but the blank sector is then one of its own.
  const uint64_t record_end =
      std::min(claimed_end->value_or(offset + sizeof(RecordHeader)), later->begin);
  if (record_end <= *written_end) {
    const auto torn = HasBlankSector(reader, offset, record_end);
    RETURN_IF_ERROR(torn.status());
    if (!*torn) {
      return reader.Damage(offset, "a record that was written whole has a wrong checksum");
    }
  }
  const uint64_t end = std::max({later->end, claimed_end->value_or(offset), *written_end});
  return std::min(end, reader.file_bytes()) - offset;
}

}  // namespace bulkhead::wal
