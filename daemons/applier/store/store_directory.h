#pragma once

#include <memory>
#include <string>

#include "daemons/applier/store/database.h"

namespace bulkhead::applier {

// How far the replacing of a bad store has got. It outlasts the process.
struct MendState {
  enum class Stage : uint8_t {
    kNone,
    kDamaged,     // The store must not be opened, and stays until a majority is confirmed.
    kCondemned,   // A majority is confirmed, so the store is to be set aside.
    kRebuilding,  // The new store has yet to match the majority's.
  };

  Stage stage = Stage::kNone;
  std::string reason{};
};

// The applier's files. The store is the folder "db-N" with the highest N. A new one is built as
// "staged-N" and renamed once it is durable, so a crash leaves either the old store or the new.
class StoreDirectory {
 public:
  StoreDirectory(Host& host, const DatabaseOptions& options, std::string path);

  // Opens the store, or makes an empty one, and removes what a crash left beside it. A store of
  // format 1 is first converted, like any other new store.
  absl::StatusOr<std::shared_ptr<Database>> Open();

  // A number above that of every store so far.
  uint64_t NextGeneration() { return ++generation_; }

  // Stage creates an empty "staged-N", and Discard removes it. Any thread may call these two.
  absl::StatusOr<std::shared_ptr<Database>> Stage(uint64_t generation) const;
  void Discard(uint64_t generation) const;

  // Makes a staged database the store. It must be flushed and closed. After an error, the next Open
  // may find either the old store or the new.
  absl::StatusOr<std::shared_ptr<Database>> Activate(uint64_t generation);

  // Any thread may call these four. Each is durable when it returns.
  const std::string& path() const { return path_; }
  MendState ReadMendState() const;
  absl::Status WriteMendState(const MendState& state) const;
  // Moves the store, which must be closed, to the folder "set-aside". It can be repeated.
  absl::Status SetAside(const std::string& reason) const;
  // First removes that folder if it is older than `age_max`.
  bool HoldsSetAside(std::chrono::seconds age_max) const;

 private:
  std::string PathOf(std::string_view prefix, uint64_t generation) const;
  absl::StatusOr<std::shared_ptr<Database>> OpenGeneration(uint64_t generation) const;
  absl::StatusOr<std::shared_ptr<Database>> Create();
  absl::StatusOr<std::shared_ptr<Database>> Convert();
  absl::Status Sync(const std::string& directory) const;

  Host& host_;
  DatabaseOptions options_;
  rocksdb::Env& env_;
  std::string path_;
  uint64_t generation_ = 0;
};

}  // namespace bulkhead::applier
