#pragma once

#include <absl/status/status.h>

#include "daemons/applier/offline/replica.h"
#include "shared/disk/paths.h"
#include "shared/offline/job.h"

// Commands that write the file "output" from a source (see sources.h). The job's directory is
// scratch space.
namespace bulkhead::applier {

// etcd's snapshot.
absl::Status ExportSnapshot(offline::Job& job, const disk::Path& output, bool with_history);
absl::Status ExportSnapshotCommand(offline::Job& job);
// Each key under "prefix", in order, as an mvccpb.KeyValue after its length. The argument is in
// base64, as is the next command's.
absl::Status ExportKeysCommand(offline::Job& job);
// Each change of "key" that the source still has, as an mvccpb.Event after its length.
absl::Status ExportHistoryCommand(offline::Job& job);

// Writes etcd's database. A snapshot is that with its digest.
void WriteDatabase(offline::Job& job, const Replica::State& state, bool with_digest,
                   std::ostream& out);

}  // namespace bulkhead::applier
