#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "proto/bulkhead/archive.pb.h"
#include "shared/base/fd.h"
#include "shared/disk/input_file.h"

// A file of an archive is "BHAR", its format's version, and then frames. A frame is the size of an
// archivepb.Record, a CRC-32C of the size and the record, the record, and the size again, by which
// the last record is found. Each integer has four bytes, and is big-endian.
namespace bulkhead::archive {

inline constexpr uint32_t kFormatVersion = 1;

class RecordWriter {
 public:
  // Keeps the first `size` bytes of the file, or makes a private one if `size` is 0.
  static absl::StatusOr<RecordWriter> Open(const std::string& path, uint64_t size = 0);

  uint64_t size() const { return size_; }
  absl::Status Add(const archivepb::Record& record);
  absl::Status Sync() const;

 private:
  RecordWriter(std::string path, Fd file, uint64_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  std::string path_;
  Fd file_;
  uint64_t size_;
  std::string frame_;
};

// Trusts nothing in the file. Damage is DATA_LOSS, with the file's name and the offset.
class RecordReader {
 public:
  static absl::StatusOr<RecordReader> Open(const std::string& path);

  const std::string& path() const { return file_.path(); }
  uint64_t size() const { return file_.size(); }
  uint64_t offset() const { return offset_; }
  bool at_end() const { return offset_ == size(); }
  // After an error the offset is unchanged.
  absl::Status Next(archivepb::Record& record);
  absl::Status Last(archivepb::Record& record);
  absl::Status Damaged(const std::string& what) const;

 private:
  explicit RecordReader(disk::InputFile file);
  absl::Status ReadAt(uint64_t offset, archivepb::Record& record);

  disk::InputFile file_;
  uint64_t offset_;
  std::string buffer_;
};

}  // namespace bulkhead::archive
