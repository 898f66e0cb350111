#include "daemons/wal/recovery.h"

#include <algorithm>

#include "daemons/wal/receipt.h"
#include "daemons/wal/segment_reader.h"
#include "daemons/wal/spares.h"
#include "daemons/wal/torn_tail.h"
#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

absl::Status MissingSegment(const Directory& directory, uint64_t sequence) {
  return DamageError(directory.PathOf(SegmentName(sequence)), 0, "the file is missing");
}

// Fills in `segments` and `leftovers`.
absl::Status FindSegments(Directory& directory, Recovered& log) {
  const auto names = directory.List();
  RETURN_IF_ERROR(names.status());
  std::vector<uint64_t> sequences;
  for (const std::string& name : *names) {
    if (name.ends_with(kSpareSuffix) && name != kReceiptName) log.leftovers.push_back(name);
    if (!name.ends_with(kSegmentSuffix)) continue;
    const auto sequence = ParseSegmentName(name);
    if (!sequence) return DamageError(directory.PathOf(name), 0, "no segment has such a name");
    sequences.push_back(*sequence);
  }
  std::sort(sequences.begin(), sequences.end());

  // Removals of old segments may become durable in any order, which can leave a gap. The segments
  // before a gap are leftovers. Recover reports damage only if the later segments lack entries.
  size_t first = 0;
  for (size_t i = 1; i < sequences.size(); ++i) {
    if (sequences[i] != sequences[i - 1] + 1) first = i;
  }
  for (size_t i = 0; i < first; ++i) log.leftovers.push_back(SegmentName(sequences[i]));
  for (size_t i = first; i < sequences.size(); ++i) {
    const auto reader = SegmentReader::Open(directory, sequences[i]);
    RETURN_IF_ERROR(reader.status());
    if (i > first && reader->header().previous_salt != log.segments.back().salt) {
      return reader->Damage(0, "it and the segment before it belong to different logs");
    }
    log.segments.push_back(reader->header());
  }
  return absl::OkStatus();
}

absl::Status Apply(const SegmentReader& reader, uint64_t offset, const Record& record,
                   Contents& contents) {
  const absl::Status status = contents.Apply(record, {reader.header().sequence, offset});
  return status.ok() ? status : reader.Damage(offset, std::string(status.message()));
}

// Replays the part of a segment that is known to have been synced.
absl::Status ReplayUpTo(SegmentReader& reader, uint64_t end, Contents& contents) {
  uint64_t offset = sizeof(SegmentHeader);
  while (offset < end) {
    const auto record = reader.Read(offset);
    RETURN_IF_ERROR(record.status());
    RETURN_IF_ERROR(Apply(reader, offset, *record, contents));
    offset += RecordBytes(*record);
  }
  if (offset == end) return absl::OkStatus();
  return reader.Damage(end, "a segment's header says that a record ends here, but none does");
}

// Replays what follows the last segment's prelude, as far as the records are whole.
absl::Status ReplayTail(const Directory& directory, SegmentReader& reader, Recovered& log) {
  const SegmentHeader& header = reader.header();
  uint64_t offset = header.prelude_end;
  log.tail_offset = offset;
  while (true) {
    const auto read = reader.TryRead(offset);
    RETURN_IF_ERROR(read.status());
    const std::optional<Record>& record = *read;
    if (!record) break;
    if (record->type == RecordType::kLink) return MissingSegment(directory, header.sequence + 1);
    RETURN_IF_ERROR(Apply(reader, offset, *record, log.contents));
    if (record->synced == offset) {
      log.tail.clear();
      log.tail_offset = offset;
    }
    // Keep a copy of the tail. After a failed sync, the page cache may drop it, and a second read
    // would return the disk's older bytes.
    EncodeRecord(*record, header.salt, offset, log.tail);
    offset += RecordBytes(*record);
  }
  return absl::OkStatus();
}

// Checks that nothing which was synced lies beyond the replayed records.
absl::Status CheckEnd(SegmentReader& reader, uint64_t synced_end, uint64_t recycled_capacity,
                      Recovered& log) {
  const SegmentHeader& header = reader.header();
  if (reader.file_bytes() < std::max(header.capacity, synced_end)) {
    return reader.Damage(reader.file_bytes(), "the file has been cut short");
  }
  if (log.end() < synced_end) return reader.BadSyncedRecord(log.end());
  const auto torn_bytes = MeasureTornTail(reader, {.last_batch = log.tail_offset, .end = log.end()},
                                          header.capacity >= recycled_capacity);
  RETURN_IF_ERROR(torn_bytes.status());
  log.torn_bytes = *torn_bytes;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Recovered> Recover(Directory& directory, uint64_t recycled_capacity) {
  Recovered log;
  RETURN_IF_ERROR(FindSegments(directory, log));
  if (log.segments.empty()) return log;

  const auto synced_end = ReadReceipt(directory, log.segments.back());
  RETURN_IF_ERROR(synced_end.status());
  log.contents = Contents(log.segments.front());
  for (size_t i = 0; i < log.segments.size(); ++i) {
    auto reader = SegmentReader::Open(directory, log.segments[i].sequence);
    RETURN_IF_ERROR(reader.status());
    if (i + 1 < log.segments.size()) {
      RETURN_IF_ERROR(ReplayUpTo(*reader, log.segments[i + 1].previous_end, log.contents));
    } else {
      RETURN_IF_ERROR(ReplayUpTo(*reader, log.segments[i].prelude_end, log.contents));
      RETURN_IF_ERROR(ReplayTail(directory, *reader, log));
      RETURN_IF_ERROR(CheckEnd(*reader, *synced_end, recycled_capacity, log));
    }
  }
  if (!log.contents.complete()) return MissingSegment(directory, log.segments.front().sequence - 1);
  return log;
}

}  // namespace bulkhead::wal
