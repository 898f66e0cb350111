#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "shared/base/fd.h"

namespace bulkhead::disk {

// A file that someone else wrote, and that we must not change.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  const std::string& path() const { return path_; }
  // The size when the file was opened.
  uint64_t size() const { return size_; }
  // Replaces `out` with exactly these bytes, or fails.
  absl::Status Read(uint64_t offset, uint64_t size, std::string& out) const;

 private:
  InputFile(std::string path, Fd fd, uint64_t size)
      : path_(std::move(path)), fd_(std::move(fd)), size_(size) {}

  std::string path_;
  Fd fd_;
  uint64_t size_;
};

}  // namespace bulkhead::disk
