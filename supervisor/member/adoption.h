#pragma once

#include <absl/status/status.h>

#include "shared/config/config.h"
#include "shared/data_dir/staging.h"

namespace bulkhead::data_dir {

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
  absl::Status Run(const offline::Listener& listener);

 private:
  bool Committed() const;
  absl::Status CheckCommitted() const;
  absl::Status LockOutEtcd(const Path& log_file);
  offline::Arguments Arguments() const;
  absl::Status Finish() const;

  const Config& config_;
  const Path member_;
  const Path wal_;
  const Path commit_mark_;
  const Staging staging_;
  Fd etcd_lock_;
  bool needed_ = false;
};

}  // namespace bulkhead::data_dir
