#pragma once

#include <absl/status/status.h>

#include "shared/config/config.h"
#include "shared/data_dir/staging.h"

namespace bulkhead::supervisor {

// Takes over a stopped etcd member's directories, which the caller has locked.
//
// It works in three steps, so that it can be interrupted anywhere. First it builds our files beside
// etcd's, which stay usable; an attempt that ends here is thrown away. Then it creates one file,
// which commits the adoption and keeps etcd from starting. Last it renames files into place, which
// the next attempt finishes if this one does not.
class Adoption {
 public:
  explicit Adoption(const Config& config);

  // Changes nothing on disk. Fails if etcd is running, or if its files are incomplete.
  absl::Status Inspect();
  // Whether there is anything to do. Valid after Inspect.
  bool needed() const { return needed_; }
  // Makes the checks of `bulkheadctl migration check`, and learns what the other members run.
  // CANCELLED if a stop signal is pending.
  absl::Status CheckCluster();
  // Reports its progress to the log and to systemd. CANCELLED if a stop signal is pending.
  absl::Status Run();

 private:
  bool Committed() const;
  absl::Status CheckCommitted() const;
  absl::Status LockOutEtcd(const disk::Path& log_file);
  offline::Arguments Arguments() const;
  absl::Status Finish() const;

  const Config& config_;
  const disk::Path member_;
  const disk::Path wal_;
  const disk::Path commit_mark_;
  const data_dir::Staging staging_;
  Fd etcd_lock_;
  bool needed_ = false;
  int64_t peers_minor_ = 0;
  bool has_finished_peers_ = false;
};

}  // namespace bulkhead::supervisor
