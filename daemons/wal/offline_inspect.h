#pragma once

#include <absl/status/status.h>

#include "shared/offline/job.h"

// These read a stopped member's log, and change nothing.
namespace bulkhead::wal {

// Checks the log as a start would. Reports `mark-index`, `last-index`, `commit` and `term`.
absl::Status VerifyCommand(offline::Job& job);

// Prints each record up to any damage, and then fails as VerifyCommand does. Takes `start-index`,
// and perhaps `values`.
absl::Status DumpCommand(offline::Job& job);

// Writes the log's mark, hard state, entries and identity to the file "records", as
// offlinepb.LogRecords.
absl::Status ExportCommand(offline::Job& job);

}  // namespace bulkhead::wal
