#pragma once

#include <absl/status/status.h>

#include <optional>

#include "shared/archive/catalog.h"
#include "shared/archive/record_file.h"
#include "shared/base/time.h"

namespace bulkhead::ctl {

// Appends to an archive's log files. After an error it must not be used again.
class LogWriter {
 public:
  // Goes on from the catalog's last log file, and first closes any that a killed writer left open.
  absl::Status Open(const archive::Catalog& catalog);

  // Where the log ends, if it has a run.
  const archivepb::Summary& end() const { return summary_; }
  bool has_run() const { return has_run_; }
  uint64_t bytes_written() const { return bytes_written_; }
  // The number of the file that Open went on from, or 0.
  uint64_t resumed_from() const { return resumed_from_; }
  // What the next file's header will say of the cluster's voters.
  google::protobuf::RepeatedField<uint64_t>& voter_instances() { return voter_instances_; }

  // What follows is not continuous with what has been written.
  absl::Status BeginRun(uint64_t cluster_id, uint64_t after, uint64_t after_term);
  // Entries that follow the end, or a mark of the end.
  absl::Status Add(const archivepb::Record& record);
  absl::Status Sync();
  // Closes the open file, if it is large or older than `age_max`. Returns whether it did.
  absl::StatusOr<bool> CloseIfDue(Duration age_max);
  absl::Status Close();

 private:
  absl::Status Seal(archive::RecordWriter& file, uint64_t number,
                    const archivepb::Summary& summary) const;

  disk::Path dir_;
  uint64_t cluster_id_ = 0;
  uint64_t number_ = 0;  // Of the last file.
  uint64_t resumed_from_ = 0;
  bool has_run_ = false;
  google::protobuf::RepeatedField<uint64_t> voter_instances_;
  archivepb::Summary summary_;
  std::optional<archive::RecordWriter> file_;
  TimePoint opened_at_;
  uint64_t bytes_written_ = 0;
};

}  // namespace bulkhead::ctl
