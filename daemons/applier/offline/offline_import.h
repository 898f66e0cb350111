#pragma once

#include <absl/status/status.h>

#include "shared/offline/job.h"

// Each makes a store in the empty directory `store`, and writes the log that goes with it to the
// file `records`, for the WAL writer's command "import".
namespace bulkhead::applier {

// From the snapshot `file`, for a new cluster. Takes `cluster-id`, `member-id`, a `member` in
// etcd's JSON for each member, `bump-revision`, and perhaps `skip-hash-check`.
absl::Status RestoreCommand(offline::Job& job);

// From a stopped etcd member's `snap-dir` and `wal-dir`. Takes a `peer-url` for each of the
// member's, `lease-ttl-min`, `max-learners` and `catchup-entries`.
absl::Status AdoptCommand(offline::Job& job);

}  // namespace bulkhead::applier
