#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

#include "shared/config/config.h"
#include "shared/offline/run.h"

namespace bulkhead::ctl {

struct RestoreOptions {
  std::string file;
  offline::Arguments source{};  // In place of a file: see source.h.
  bool skip_hash_check = false;
  // Unless it is 0, the revision is raised by this much, and history is compacted there.
  uint64_t bump_revision = 0;
  // When the cluster first starts, raise it further, to a revision that the clock gives.
  bool bump_by_clock = false;
};

// Makes a member of a new cluster from a snapshot. Of `config` it reads the name, the two
// directories, which must be absent or empty, and the initial cluster.
//
// After an error, nothing that it made is left. If it is killed, what is left starts no member, and
// the next restore removes it.
absl::Status RestoreMember(const Config& config, const RestoreOptions& options,
                           const offline::Listener& listener);

}  // namespace bulkhead::ctl
