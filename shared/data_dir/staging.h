#pragma once

#include <absl/status/status.h>

#include <string>

#include "shared/data_dir/layout.h"
#include "shared/offline/run.h"

namespace bulkhead::data_dir {

// A member's files, while they are being made from etcd's. Each directory is on the file system
// where its files will stay.
struct Staging {
  // Removes both directories. It takes their locks first, so that no daemon of an earlier attempt
  // is still writing there.
  absl::Status Clear() const;
  // Has the applier run `command`, and the WAL writer write the log that comes of it. Then both
  // directories are whole and durable, and have `label` with a new instance id.
  absl::Status Build(Label label, const std::string& command, offline::Arguments arguments,
                     const offline::Listener& listener) const;
  // Moves the log and its label to `wal_dir`. It can be repeated after an interruption.
  absl::Status InstallLog(const Path& wal_dir) const;

  Path member;
  Path wal;
};

}  // namespace bulkhead::data_dir
