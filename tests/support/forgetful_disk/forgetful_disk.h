#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "daemons/wal/directory.h"

namespace bulkhead::test {

// A directory in memory that is as unkind as wal::Directory allows. Like a kernel, it has a cache
// that outlives processes and a disk that outlives the power. For one thread; a seed replays it.
//
// A process crashes by being destroyed. To crash one in the middle of something, call FailAfter.
class ForgetfulDisk : public wal::Directory {
 public:
  // The unit that reaches the disk whole or not at all. Small, so that small writes tear.
  static constexpr size_t kSectorBytes = 64;

  enum class Fault : uint8_t {
    // The process dies: the operation and all later ones fail, until Heal. A write may be half
    // done.
    kCrash,
    // The operation alone fails. After a failed Sync, the cache takes the file's sectors for clean
    // although only some have reached the disk.
    kIoError,
  };

  explicit ForgetfulDisk(uint64_t seed) : random_(seed) {}

  // Lets this many more operations that change something succeed.
  void FailAfter(uint64_t operations, Fault fault);
  // Whether the fault that FailAfter set up has happened.
  bool has_failed() const { return has_failed_; }
  // Cancels the fault, whether or not it has happened.
  void Heal();

  // Keeps a random part of what was not synced: for each sector any one of the versions that it has
  // had, and any of the changes to the directory. No file may be open.
  void LosePower();
  // Drops clean sectors from the cache at random, which shows what a failed Sync has lost.
  void EvictCache();

  // Replaces a file's contents, or makes the file, durably.
  void Overwrite(const std::string& name, const std::string& bytes);
  // Every file, as it reads now.
  std::map<std::string, std::string> Files() const;

  uint64_t writes() const { return writes_; }
  uint64_t syncs() const { return syncs_; }  // Of files and of the directory.

  std::string PathOf(const std::string& name) const override { return "disk/" + name; }
  absl::StatusOr<std::vector<std::string>> List() override;
  absl::StatusOr<std::unique_ptr<wal::File>> Create(const std::string& name) override;
  absl::StatusOr<std::unique_ptr<wal::File>> Open(const std::string& name) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status Remove(const std::string& name) override;
  absl::Status Sync() override;

 private:
  struct Inode;
  class OpenFile;
  using Names = std::map<std::string, std::shared_ptr<Inode>>;

  // Either name may be empty.
  struct NameChange {
    std::string from;
    std::string to;
    std::shared_ptr<Inode> inode;
  };

  static void Apply(const NameChange& change, Names& names);
  absl::Status ChangeName(const std::string& from, const std::string& to);
  // Counts an operation that changes something, and says whether it fails.
  absl::Status Step(const std::string& action);
  // Puts a random part of what is unsynced on the disk, and takes all of it for clean.
  void WriteBackSome(Inode& inode);

  std::mt19937_64 random_;
  Names names_;
  Names durable_names_;
  std::vector<NameChange> unsynced_changes_;
  std::optional<uint64_t> operations_left_;
  Fault fault_ = Fault::kCrash;
  bool has_failed_ = false;
  uint64_t writes_ = 0;
  uint64_t syncs_ = 0;
};

}  // namespace bulkhead::test
