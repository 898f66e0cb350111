#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/config/config.h"
#include "shared/data_dir/layout.h"
#include "supervisor/member/adoption.h"
#include "supervisor/member/reexec_state.h"

namespace bulkhead::supervisor {

// The member's claim on its data and log directories. Each holds a label, bulkhead.json, that ties
// it to the other and to the member.
class DataDir {
 public:
  explicit DataDir(const Config& config) : config_(config), adoption_(config) {}

  // Locks what exists and checks that it is this member's, or a stopped etcd's.
  // Changes nothing on disk.
  absl::Status Inspect();
  // The member has no log yet. Valid after Inspect.
  bool is_new() const { return is_new_; }
  // Call it before Prepare. See Adoption::CheckCluster.
  absl::Status CheckAdoption() { return adoption_.CheckCluster(); }
  // Adopts etcd's files, if there are any. Creates and labels whatever is missing.
  absl::Status Prepare();
  // For the supervisor's exec. Call Restore instead of Inspect and Prepare.
  void Save(ReexecFiles& reexec) const;
  void Restore(const ReexecState& state);

  // After the last daemon has gone.
  void RemoveSockets() const;

  // The private directory for the control sockets.
  int runtime_dir() const { return runtime_dir_.get(); }
  // The locks on the directories. The daemons that write there hold them too, so that no new member
  // starts while an old daemon can still write.
  std::vector<int> locks() const;

 private:
  std::string member_dir() const { return config_.data_dir + "/" + data_dir::kMemberDir; }
  absl::Status LockExisting();
  absl::Status LockFiles();
  absl::Status CheckLabels();
  absl::Status CheckName() const;
  absl::Status WriteLabels();
  absl::Status OpenRuntimeDir();

  const Config& config_;
  Adoption adoption_;
  Fd data_lock_;
  Fd wal_lock_;
  Fd member_file_lock_;
  Fd log_file_lock_;
  Fd runtime_dir_;
  std::optional<data_dir::Label> label_;
  bool is_new_ = true;
};

}  // namespace bulkhead::supervisor
