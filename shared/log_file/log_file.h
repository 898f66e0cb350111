#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <sys/stat.h>

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/fd.h"
#include "shared/config/log_rotation.h"

namespace bulkhead {

// A file to which whole lines are appended. If another program moves it away, the next line starts
// a new one. Several processes may write and rotate the same file. Every method may block.
class LogFile {
 public:
  // `path` is absolute. A file that rotates is private.
  LogFile(std::filesystem::path path, const std::optional<LogRotation>& rotation)
      : path_(std::move(path)), rotation_(rotation) {}

  absl::Status Open();
  // If a new file cannot be opened, the lines go to the old file.
  absl::Status Write(std::string_view lines);
  // Succeeds for a pipe or a device, which has nothing to sync.
  absl::Status Sync() const;
  // Removes and compresses old files, when that is due.
  absl::Status Tidy();

 private:
  absl::TimeZone Zone() const;
  std::string BackupPath(absl::Time time) const;
  absl::Status MakeRoom(size_t bytes);
  absl::Status Rotate(mode_t mode);
  bool EndsInsideLine() const;
  // The rotated files, newest first, each by its path without ".gz".
  std::map<absl::Time, std::string, std::greater<>> Backups() const;

  const std::filesystem::path path_;
  const std::optional<LogRotation> rotation_;
  Fd file_;
  struct stat opened_ {};
  bool may_be_torn_ = true;  // A crash or a full disk may have left half a line.
  absl::Time tidy_due_ = absl::InfinitePast();
};

}  // namespace bulkhead
