#pragma once

#include <absl/status/status.h>

#include "shared/offline/job.h"

// These work on the store of a stopped member, whose data directory is the job's. Only
// DefragCommand changes anything.
namespace bulkhead::applier {

// Reads every row, and checks that the tables agree. Reports `applied-index`, `revision`,
// `compact-revision` and `keys`.
absl::Status VerifyCommand(offline::Job& job);

// Takes `revision`, or 0 for the newest. Reports `hash`, `revision` and `compact-revision`.
absl::Status HashKvCommand(offline::Job& job);

// Finishes any compaction, and rewrites the files without what is deleted.
absl::Status DefragCommand(offline::Job& job);

// Prints the state, or with `prefix` only the keys under it. `history` and `values` are optional.
absl::Status DumpCommand(offline::Job& job);

}  // namespace bulkhead::applier
