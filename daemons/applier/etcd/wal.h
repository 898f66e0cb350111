#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/etcd/raft_files.pb.h"
#include "shared/etcd_files/database.h"

namespace bulkhead::applier {

// The log of a stopped etcd member. It trusts none of the files, and keeps no entry in memory. A
// torn write at the very end is left out; any other damage is DATA_LOSS, with the file and offset.
class EtcdWal {
 public:
  static absl::StatusOr<EtcdWal> Open(const std::string& directory,
                                      const etcd_files::ProgressFn& progress);

  const etcdfilepb::Metadata& metadata() const { return metadata_; }
  const etcdfilepb::HardState& hard_state() const { return hard_state_; }
  // The last snapshot that took effect, or zeros. The log holds the entries after it.
  const etcdfilepb::SnapshotMark& snapshot() const { return snapshot_; }
  uint64_t last_index() const { return runs_.empty() ? snapshot_.index() : runs_.back().last; }
  // Known from the snapshot's index to the last.
  std::optional<uint64_t> TermAt(uint64_t index) const;
  // The index of the last change of members at or before `index`, or 0.
  uint64_t LastChangeUpTo(uint64_t index) const;

  // Reads the files again, for the entries after the snapshot that no later one replaced.
  absl::Status ForEachEntry(absl::FunctionRef<absl::Status(const etcdfilepb::Entry&)> visit) const;

 private:
  // Entries of one term and type, with consecutive indexes, that were written one after another.
  struct Run {
    uint64_t ordinal;  // How many entries were written before its first.
    uint64_t first;
    uint64_t last;
    uint64_t term;
    bool changes_members;
  };

  struct Mark {
    etcdfilepb::SnapshotMark snapshot;
    // If the snapshot contradicts the log, the entries written before it, which it replaces.
    uint64_t stale_entries;
  };

  // These two return false if the record is invalid.
  bool Take(const etcdfilepb::WalRecord& record);
  bool TakeEntry(const etcdfilepb::Entry& entry);
  absl::Status Settle(const std::string& directory);
  const Run* FindRun(uint64_t index) const;

  std::vector<std::string> paths_;
  etcdfilepb::Metadata metadata_;
  etcdfilepb::HardState hard_state_;
  etcdfilepb::SnapshotMark snapshot_;
  std::vector<Run> runs_;
  std::vector<Mark> marks_;
  uint64_t entries_written_ = 0;
  bool run_open_ = false;
};

}  // namespace bulkhead::applier
