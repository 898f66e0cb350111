#pragma once

#include "shared/offline/job.h"

namespace bulkhead::applier {

// Writes the files of an etcd member, in "snap" and "wal" under the job's directory, from those of
// a stopped member in etcd mode. It changes nothing in the source: see sources.h.
absl::Status ExportEtcdCommand(offline::Job& job);

// Tells the fact "v2-keys" about an etcd member's "snap-dir" and "wal-dir".
absl::Status InspectEtcdCommand(offline::Job& job);

}  // namespace bulkhead::applier
