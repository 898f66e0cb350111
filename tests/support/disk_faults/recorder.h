#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "tests/support/disk_faults/layout.h"

namespace bulkhead::disk_faults {

// Keeps the record of what is durable. All of its state is in files, and a process that is killed
// in the middle of a method leaves what a disk might have left. Not safe for two threads at once.
class Recorder {
 public:
  explicit Recorder(std::string control) : control_(std::move(control)) {}

  // Before the write, so that none goes unnoticed.
  void WillWrite(int fd, Extent extent) const;
  void Sync(int fd) const;
  void FailSync(int fd) const;

  void Created(const std::filesystem::path& path) const;
  // Within one directory.
  void Renamed(const std::filesystem::path& from, const std::filesystem::path& to) const;
  // Before the file loses its name.
  void Keep(const std::filesystem::path& file) const;
  // Moves a file or an empty directory into the record. Returns as unlink does.
  int Remove(const std::filesystem::path& path) const;

 private:
  void SyncFile(const std::string& path, ino_t inode) const;
  void SyncDirectory(const std::string& path, ino_t inode) const;
  void NoteChange(const std::filesystem::path& path, ino_t inode,
                  const std::string& old_name) const;

  const std::string control_;
};

}  // namespace bulkhead::disk_faults
