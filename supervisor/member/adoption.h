#pragma once

#include <absl/status/status.h>

#include "shared/config/config.h"
#include "shared/data_dir/staging.h"

namespace bulkhead::supervisor {

// Takes over a stopped etcd member's directories, which the caller has locked.
//
// It first builds our files beside etcd's, which stay usable, so an attempt that ends then is
// thrown away. Creating one file then shuts etcd out and commits the adoption. What remains is
// renaming, which the next attempt finishes if this one does not.
class Adoption {
 public:
  explicit Adoption(const Config& config);

  // Changes nothing on disk. Fails if etcd is running, or has left files that make no member.
  absl::Status Inspect();
  // Whether there is anything to do. Valid after Inspect.
  bool needed() const { return needed_; }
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
};

}  // namespace bulkhead::supervisor
