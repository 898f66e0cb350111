#include "daemons/wal/log.h"

#include <absl/strings/str_cat.h>
#include <xxhash.h>

#include <algorithm>

#include "daemons/wal/meter.h"
#include "daemons/wal/receipt.h"
#include "daemons/wal/recovery.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

constexpr uint64_t kSegmentGrowth = 4;

absl::Status WriteAndSync(File& file, uint64_t offset, std::string_view bytes) {
  RETURN_IF_ERROR(file.Write(offset, bytes));
  return file.Sync();
}

// Marks the end of the segment before `next`, which must be durable. Without this, the loss of the
// newest segment would go unnoticed.
absl::Status WriteLink(File& previous, const SegmentHeader& next) {
  std::string bytes;
  EncodeRecord({.type = RecordType::kLink, .synced = next.previous_end}, next.previous_salt,
               next.previous_end, bytes);
  return WriteAndSync(previous, next.previous_end, bytes);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Log>> Log::Open(Directory& directory, Background& background,
                                               const LogOptions& options) {
  auto recovered = Recover(directory, options.segment_bytes_max);
  RETURN_IF_ERROR(recovered.status());
  std::unique_ptr<Log> log(new Log(directory, background, options));
  RETURN_IF_ERROR(log->Resume(std::move(*recovered)));
  return log;
}

absl::Status Log::Resume(Recovered recovered) {
  if (recovered.torn_bytes > 0) {
    log::Warn("dropping a torn write from the end of the log",
              {{"file", directory_.PathOf(SegmentName(recovered.segments.back().sequence))},
               {"offset", recovered.end()},
               {"bytes", recovered.torn_bytes}});
  }
  if (!recovered.segments.empty()) RETURN_IF_ERROR(RepairTail(recovered));
  for (const std::string& name : recovered.leftovers) RETURN_IF_ERROR(directory_.Remove(name));
  for (const SegmentHeader& header : recovered.segments) segments_.push_back({header.sequence, 0});
  contents_ = std::move(recovered.contents);

  // Always begin a new segment, whose header says where the old segment ends. Whole records of a
  // torn batch may lie beyond the tail, on the disk if not in the page cache. Appending in front of
  // them could bring them back into the log.
  const auto spare = spares_.MakeNow(options_.segment_bytes_min);
  RETURN_IF_ERROR(spare.status());
  RETURN_IF_ERROR(BeginSegment(*spare));
  // Opening blanks the last writer's receipt, which recovery needs until the new segment exists.
  auto receipt_file = OpenReceiptFile(directory_);
  RETURN_IF_ERROR(receipt_file.status());
  receipt_file_ = std::move(*receipt_file);

  if (!recovered.segments.empty()) {
    // Cut off the unused part of the old segment, or each restart would waste that space.
    const auto previous = directory_.Open(SegmentName(header_.sequence - 1));
    RETURN_IF_ERROR(previous.status());
    RETURN_IF_ERROR((*previous)->Truncate(header_.previous_end + sizeof(RecordHeader)));
  }
  RetireSegments();
  return absl::OkStatus();
}

// Rewrites and syncs whatever the last writer may have left unsynced. A sync alone would not do:
// after a failed sync, the kernel marks the pages clean.
absl::Status Log::RepairTail(const Recovered& recovered) {
  header_ = recovered.segments.back();
  end_ = recovered.end();
  auto file = directory_.Open(SegmentName(header_.sequence));
  RETURN_IF_ERROR(file.status());
  file_ = std::move(*file);
  if (!recovered.tail.empty()) return WriteAndSync(*file_, recovered.tail_offset, recovered.tail);

  // The segment is unused, so its name and the link to it may be unsynced.
  RETURN_IF_ERROR(directory_.Sync());
  if (recovered.segments.size() == 1) return absl::OkStatus();
  const auto previous = directory_.Open(SegmentName(header_.sequence - 1));
  RETURN_IF_ERROR(previous.status());
  return WriteLink(**previous, header_);
}

absl::Status Log::Add(Record record) {
  if (record.payload.size() > kPayloadBytesMax) {
    return absl::InvalidArgumentError(
        absl::StrCat("a record of ", record.payload.size(), " bytes is too large for the log"));
  }
  const uint64_t offset = end_ + batch_.size();
  RETURN_IF_ERROR(contents_.Apply(record, {header_.sequence, offset}));
  record.synced = end_;
  EncodeRecord(record, header_.salt, offset, batch_);
  if (record.type == RecordType::kEntry) {
    batch_index_min_ = std::min(batch_index_min_, record.index);
  }
  return batch_.size() < options_.batch_bytes_max ? absl::OkStatus() : Commit();
}

absl::Status Log::Commit() {
  if (batch_.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(WriteBatch());
  // A segment grows past its capacity, at the price of slower syncs, for a batch that does not fit
  // and for as long as no spare is ready.
  if (end_ >= header_.capacity - header_.capacity / 64) {
    if (const auto spare = spares_.Take()) RETURN_IF_ERROR(BeginSegment(*spare));
  }
  RetireSegments();
  // Ask for a spare only at half full, so that an old segment has time to be retired and reused
  // instead.
  if (end_ >= header_.capacity / 2) {
    spares_.Want(std::min(header_.capacity * kSegmentGrowth, options_.segment_bytes_max));
  }
  return absl::OkStatus();
}

absl::Status Log::Seal() {
  if (!batch_.empty()) RETURN_IF_ERROR(WriteBatch());
  // Recovery notices a truncated file only if it is shorter than its capacity. So if the segment
  // has grown past that, losing its end would look like a torn write. Begin a new segment, whose
  // header records the end.
  if (end_ > header_.capacity) {
    const auto spare = spares_.MakeNow(kBlockBytes);
    RETURN_IF_ERROR(spare.status());
    RETURN_IF_ERROR(BeginSegment(*spare));
  }
  EncodeRecord({.type = RecordType::kSeal, .synced = end_}, header_.salt, end_, batch_);
  return WriteBatch();
}

absl::Status Log::WriteBatch() {
  const uint64_t new_end = end_ + batch_.size();
  // Writing part of a block that has left the page cache would read the block first.
  const uint64_t last_block = (new_end - 1) / kBlockBytes * kBlockBytes;
  if (last_block >= end_) batch_.resize(last_block + kBlockBytes - end_);
  RETURN_IF_ERROR(WriteAndSyncMetered(*file_, end_, batch_));
  // Write the receipt before the batch is acknowledged, so that after a kill every acknowledged
  // batch has a receipt.
  if (options_.writes_receipts) RETURN_IF_ERROR(WriteReceipt(*receipt_file_, header_, new_end));
  end_ = new_end;
  batch_.clear();
  if (batch_.capacity() > 4 * options_.batch_bytes_max) batch_.shrink_to_fit();
  batch_index_min_ = UINT64_MAX;
  return absl::OkStatus();
}

absl::Status Log::BeginSegment(const Spare& spare) {
  SegmentHeader next{.sequence = header_.sequence + 1,
                     .capacity = spare.capacity,
                     .previous_end = end_,
                     .previous_salt = header_.salt,
                     .last_index = contents_.last_index(),
                     .last_term = contents_.last_term()};
  next.salt = XXH3_64bits_withSeed(&next.sequence, sizeof next.sequence, options_.seed);
  std::string prelude;
  for (const Record& record : contents_.Prelude()) {
    EncodeRecord(record, next.salt, sizeof next + prelude.size(), prelude);
  }
  next.prelude_end = sizeof next + prelude.size();

  auto file = directory_.Open(spare.name);
  RETURN_IF_ERROR(file.status());
  RETURN_IF_ERROR(WriteAndSync(**file, 0, EncodeSegmentHeader(next) + prelude));
  RETURN_IF_ERROR(directory_.Rename(spare.name, SegmentName(next.sequence)));
  RETURN_IF_ERROR(directory_.Sync());
  if (file_ != nullptr) RETURN_IF_ERROR(WriteLink(*file_, next));

  file = directory_.Open(SegmentName(next.sequence));  // So that errors give its new name.
  RETURN_IF_ERROR(file.status());
  file_ = std::move(*file);
  header_ = next;
  end_ = next.prelude_end;
  segments_.push_back(
      {next.sequence, next.capacity == options_.segment_bytes_max ? next.capacity : 0});
  return absl::OkStatus();
}

// The batch must be empty, so that the mark is durable.
void Log::RetireSegments() {
  if (segments_.size() == 1) return;
  const uint64_t first = contents_.mark_index() + 1;
  const uint64_t needed =
      contents_.Holds(first) ? contents_.Find(first).position.segment : header_.sequence;
  for (; segments_.front().sequence < needed; segments_.pop_front()) {
    spares_.Retire(segments_.front().sequence, segments_.front().reusable_capacity);
  }
}

absl::StatusOr<Log::Cursor> Log::Read(uint64_t first, uint64_t last) {
  if (last >= batch_index_min_) RETURN_IF_ERROR(Commit());
  return Cursor(*this, first);
}

absl::StatusOr<Record> Log::Cursor::Next() {
  const Contents::SeekPoint seek_point = log_->contents_.Find(index_);
  if (!reader_ || reader_->header().sequence != seek_point.position.segment) {
    auto reader = SegmentReader::Open(log_->directory_, seek_point.position.segment);
    RETURN_IF_ERROR(reader.status());
    reader_ = std::move(*reader);
  }
  if (seek_point.index != seek_point_index_) {
    seek_point_index_ = seek_point.index;
    offset_ = seek_point.position.offset;
  }
  while (true) {
    auto record = reader_->Read(offset_);
    RETURN_IF_ERROR(record.status());
    offset_ += RecordBytes(*record);
    if (record->type == RecordType::kEntry && record->index == index_) {
      ++index_;
      return record;
    }
  }
}

}  // namespace bulkhead::wal
