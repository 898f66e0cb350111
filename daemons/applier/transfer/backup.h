#pragma once

#include <memory>

#include "daemons/applier/compaction/replacements.h"
#include "daemons/applier/read/read_job.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::applier {

// Answers Snapshot with the store as etcd's database, and then its SHA-256. A bbolt file begins
// with its size and root, so the job reads its view twice: once to measure, and once to send.
std::unique_ptr<ReadJob> NewBackupJob(const Progress& progress,
                                      size_t listed_max = Replacements::kListedMax);

// With their names.
etcd_files::Members ReadMembers(const View& view);

}  // namespace bulkhead::applier
