#include "daemons/wal/segment_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

constexpr uint64_t kWindowBytes = 128 << 10;

}  // namespace

absl::Status DamageError(const std::string& path, uint64_t offset, const std::string& cause) {
  return absl::DataLossError(
      absl::StrCat("the log is damaged: ", path, " at offset ", offset, ": ", cause));
}

absl::StatusOr<SegmentReader> SegmentReader::Open(Directory& directory, uint64_t sequence) {
  const std::string name = SegmentName(sequence);
  auto file = directory.Open(name);
  if (absl::IsNotFound(file.status())) {
    return DamageError(directory.PathOf(name), 0, "the file is missing");
  }
  RETURN_IF_ERROR(file.status());
  const auto size = (*file)->Size();
  RETURN_IF_ERROR(size.status());

  SegmentReader reader(std::move(*file), directory.PathOf(name), *size);
  std::string bytes(sizeof(SegmentHeader), '\0');
  if (*size < bytes.size()) return reader.Damage(*size, "the file has been cut short");
  RETURN_IF_ERROR(reader.file_->Read(0, bytes.size(), bytes.data()));
  const auto header = DecodeSegmentHeader(bytes);
  if (!header.ok()) return reader.Damage(0, std::string(header.status().message()));
  if (header->sequence != sequence) {
    return reader.Damage(0, "the file was written as " + SegmentName(header->sequence));
  }
  reader.header_ = *header;
  return reader;
}

absl::StatusOr<std::optional<Record>> SegmentReader::TryRead(uint64_t offset) {
  if (offset > file_bytes_ || file_bytes_ - offset < sizeof(RecordHeader)) return std::nullopt;
  auto bytes = Fetch(offset, sizeof(RecordHeader));
  RETURN_IF_ERROR(bytes.status());
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a whole header was fetched.
  const auto size = PlausibleRecordBytes(bytes->data(), header_.salt, offset);
  if (!size || *size > file_bytes_ - offset) return std::nullopt;
  bytes = Fetch(offset, *size);
  RETURN_IF_ERROR(bytes.status());
  return DecodeRecord(bytes->substr(0, *size), header_.salt, offset);
}

absl::StatusOr<Record> SegmentReader::Read(uint64_t offset) {
  const auto read = TryRead(offset);
  RETURN_IF_ERROR(read.status());
  if (const std::optional<Record>& record = *read; record) return *record;
  return BadSyncedRecord(offset);
}

absl::StatusOr<std::string_view> SegmentReader::Fetch(uint64_t offset, uint64_t size) {
  if (offset < window_offset_ || offset + size > window_offset_ + window_.size()) {
    window_offset_ = offset;
    window_.resize(std::min(std::max(size, kWindowBytes), file_bytes_ - offset));
    if (absl::Status status = file_->Read(offset, window_.size(), window_.data()); !status.ok()) {
      window_.clear();
      return status;
    }
  }
  return std::string_view(window_).substr(offset - window_offset_);
}

}  // namespace bulkhead::wal
