#pragma once

#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"

namespace bulkhead::applier {

// The cluster version, and whether a downgrade is enabled: replicated state.
class ClusterVersion {
 public:
  explicit ClusterVersion(Store& store) : store_(store) {}

  void Load();

  // 0 until the members first agree on a version.
  uint32_t level() const { return state_.level(); }
  // The etcd version that a downgrade names, or nothing.
  const std::string& downgrade_target() const { return state_.downgrade_target(); }
  bool downgraded() const { return !downgrade_target().empty(); }

  // Fails, saying what to do, if this release is too old for the cluster.
  absl::Status CheckRunnable() const { return CheckRunnable(level()); }
  static absl::Status CheckRunnable(uint32_t level);
  // Whether an entry that needs `level` may take effect.
  absl::Status Permits(uint64_t level) const;

  // The version never falls.
  void Raise(uint32_t level);
  void SetDowngrade(bool enabled);

 private:
  void Save();

  Store& store_;
  logpb::ClusterVersion state_;
};

}  // namespace bulkhead::applier
