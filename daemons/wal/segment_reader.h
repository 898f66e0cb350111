#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemons/wal/directory.h"
#include "daemons/wal/format.h"

namespace bulkhead::wal {

// "the log is damaged: <path> at offset <offset>: <cause>", as DATA_LOSS. No other error in this
// folder has that code.
absl::Status DamageError(const std::string& path, uint64_t offset, const std::string& cause);

// Reads one segment's records through a window, which is larger only for one large record. It may
// not see what is written after it was opened.
class SegmentReader {
 public:
  // Checks the header.
  static absl::StatusOr<SegmentReader> Open(Directory& directory, uint64_t sequence);

  const SegmentHeader& header() const { return header_; }
  uint64_t file_bytes() const { return file_bytes_; }

  // Nothing if no whole, valid record starts there. The payload lasts until the next call.
  absl::StatusOr<std::optional<Record>> TryRead(uint64_t offset);
  // The same, where the lack of a record is damage.
  absl::StatusOr<Record> Read(uint64_t offset);
  // Returns at least `size` bytes from `offset`, which the file must have. They last until the next
  // call.
  absl::StatusOr<std::string_view> Fetch(uint64_t offset, uint64_t size);

  absl::Status Damage(uint64_t offset, const std::string& cause) const {
    return DamageError(path_, offset, cause);
  }
  absl::Status BadSyncedRecord(uint64_t offset) const {
    return Damage(offset, "a record that was synced is missing or has a wrong checksum");
  }

 private:
  SegmentReader(std::unique_ptr<File> file, std::string path, uint64_t file_bytes)
      : file_(std::move(file)), path_(std::move(path)), file_bytes_(file_bytes) {}

  std::unique_ptr<File> file_;
  std::string path_;
  uint64_t file_bytes_;
  SegmentHeader header_;
  std::string window_;
  uint64_t window_offset_ = 0;
};

inline uint64_t RecordBytes(const Record& record) {
  return sizeof(RecordHeader) + record.payload.size();
}

}  // namespace bulkhead::wal
