#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/config/config.h"

namespace bulkhead::supervisor {

// The member's claim on its data and log directories. Each holds a label, bulkhead.json, that ties
// it to the other and to the member's name.
class DataDir {
 public:
  explicit DataDir(const Config& config) : config_(config) {}

  // Locks what exists and checks that it is this member's. Changes nothing on disk.
  absl::Status Inspect();
  // The member has no log yet. Valid after Inspect.
  bool is_new() const { return is_new_; }
  // Creates and labels whatever is missing.
  absl::Status Prepare();

  // The private directory for the control sockets.
  int runtime_dir() const { return runtime_dir_.get(); }
  // Daemons hold these too, so that no new member starts while an old daemon can still write.
  std::vector<int> locks() const;

 private:
  struct Label {
    std::string name;
    std::string instance;  // Random, and the same in both directories.
  };

  static absl::StatusOr<std::optional<Label>> ReadLabel(const std::string& dir);
  static absl::Status WriteLabel(const std::string& dir, const Label& label);
  std::string member_dir() const { return config_.data_dir + "/member"; }
  absl::Status LockExisting();
  absl::Status CheckLabels();

  const Config& config_;
  Fd data_lock_;
  Fd wal_lock_;
  Fd runtime_dir_;
  std::optional<Label> label_;
  bool is_new_ = true;
};

}  // namespace bulkhead::supervisor
