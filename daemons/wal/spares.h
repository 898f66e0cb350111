#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/wal/background.h"
#include "daemons/wal/directory.h"

namespace bulkhead::wal {

inline constexpr std::string_view kSpareSuffix = ".tmp";

// A file that is ready to become a segment. Every block has been written and synced, so syncing an
// overwrite touches no metadata. Blocks that are merely allocated would not give that.
struct Spare {
  std::string name;
  uint64_t capacity = 0;
};

// Keeps files ready to become segments, and disposes of old segments, all in the background.
class Spares {
 public:
  // Beyond this many, an old segment is removed instead of being kept for reuse.
  static constexpr size_t kReadyMax = 4;

  // The directory must hold no spare of an earlier run by the time of the first call.
  Spares(Directory& directory, Background& background)
      : directory_(directory), background_(background) {}

  // Makes a spare on the calling thread.
  absl::StatusOr<Spare> MakeNow(uint64_t capacity);
  // Ensures that a spare will become ready. `capacity` applies if a new file has to be made.
  void Want(uint64_t capacity);
  std::optional<Spare> Take();
  // Gives up a segment that the log no longer needs. `capacity` is 0 if it is not worth reusing.
  void Retire(uint64_t sequence, uint64_t capacity);

  // The first failure in the background, after which nothing more is done.
  const absl::Status& status() const { return status_; }

 private:
  struct Retired {
    uint64_t sequence;
    uint64_t capacity;
  };

  Spare NewSpare(uint64_t capacity);
  void StartNextJob();
  void Start(Background::Job job, std::optional<Spare> result);

  Directory& directory_;
  Background& background_;
  absl::Status status_;
  std::deque<Spare> ready_;
  std::deque<Retired> retired_;  // At most the segments in the directory.
  uint64_t wanted_capacity_ = 0;
  uint64_t names_used_ = 0;
  bool busy_ = false;
};

}  // namespace bulkhead::wal
