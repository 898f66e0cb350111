#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <vector>

#include "shared/archive/files.h"

namespace bulkhead::archive {

// Log files with no entry missing between them, and the bases from which they go on. It may have
// no log file, or no base, in which case it can restore nothing.
struct Run {
  // These need a base.
  const Mark& first() const { return bases.front().header.mark(); }
  const Mark& last() const;
  // Whether any time is known: a base alone says only which revision it has.
  bool has_times() const;
  absl::Time first_time() const;

  std::vector<File> bases;
  std::vector<File> logs;
};

// A state that the archive can restore: that after the entry `index`, unless the revision would
// pass `revision` sooner.
struct Moment {
  uint64_t base = 0;  // The index of the base to start from.
  uint64_t index = 0;
  int64_t revision = 0;
};

// What a directory holds.
struct Catalog {
  // Fails if it holds two clusters' files, or a later release's. A damaged file is left out:
  // any whose ends are, and those in `damaged`.
  static absl::StatusOr<Catalog> Read(const disk::Path& dir,
                                      const std::map<disk::Path, absl::Status>& damaged = {});

  // Each is NOT_FOUND, and says what there is instead, if the archive lacks that moment.
  absl::StatusOr<Moment> Latest() const;
  // The last moment at that revision.
  absl::StatusOr<Moment> AtRevision(int64_t revision) const;
  absl::StatusOr<Moment> AtTime(absl::Time time) const;

  disk::Path dir;
  uint64_t cluster_id = 0;
  std::vector<Run> runs{};  // Oldest first.
  std::vector<absl::Status> damage{};
};

// RFC 3339, in UTC.
std::string TimeText(absl::Time time);

}  // namespace bulkhead::archive
