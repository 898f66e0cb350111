#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// Files behind an interface, so that a test can lose what was not synced. Errors name the file.
namespace bulkhead::wal {

// An open file, for one thread at a time. It stays usable when it is renamed or removed.
class File {
 public:
  virtual ~File() = default;

  virtual absl::StatusOr<uint64_t> Size() = 0;
  // Fills all of `out`, or fails.
  virtual absl::Status Read(uint64_t offset, size_t size, char* out) = 0;
  // Until the next Sync, a power cut may keep any of the sectors written and lose the others.
  virtual absl::Status Write(uint64_t offset, std::string_view bytes) = 0;
  // A hint that makes later writes within the first `size` bytes cost no system call. The file must
  // keep at least that size. A disk error in such a write kills the process, by SIGBUS.
  virtual void MapForWriting(size_t /*size*/) {}
  virtual absl::Status Truncate(uint64_t size) = 0;
  // Makes the contents and the size durable, but not the name. After an error, earlier writes may
  // read back well and yet never reach the disk, even if a later Sync succeeds: do not retry.
  virtual absl::Status Sync() = 0;
};

// A flat directory. Any thread may call it.
class Directory {
 public:
  virtual ~Directory() = default;

  // For messages.
  virtual std::string PathOf(const std::string& name) const = 0;
  virtual absl::StatusOr<std::vector<std::string>> List() = 0;
  // Fails if the name is taken.
  virtual absl::StatusOr<std::unique_ptr<File>> Create(const std::string& name) = 0;
  virtual absl::StatusOr<std::unique_ptr<File>> Open(const std::string& name) = 0;
  // Atomic, across a power cut too.
  virtual absl::Status Rename(const std::string& from, const std::string& to) = 0;
  virtual absl::Status Remove(const std::string& name) = 0;
  // Makes earlier creations, renamings and removals durable. Until then a power cut may keep any
  // of them and lose the others.
  virtual absl::Status Sync() = 0;
};

}  // namespace bulkhead::wal
