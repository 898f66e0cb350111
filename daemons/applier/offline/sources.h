#pragma once

#include <absl/status/status.h>

#include "daemons/applier/offline/replica.h"
#include "shared/offline/job.h"

namespace bulkhead::applier {

// Brings an empty replica to the state that the job names, and changes nothing in the source:
// - an archive: "archive" is its directory, and "base", "index" and "revision" an archive::Moment;
// - a stopped member: "source-member" and "source-wal" are its directories. With "committed-only",
//   the entries after the log's commit index are left out.
absl::Status LoadSource(offline::Job& job, Replica& replica);
// Loads a stopped member's store as it is, and writes its log to `records` as offlinepb.LogRecords.
absl::Status CopyMember(offline::Job& job, Replica& replica, const disk::Path& records);

}  // namespace bulkhead::applier
