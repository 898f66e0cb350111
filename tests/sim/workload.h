#pragma once

#include <string>

#include "tests/sim/cluster.h"

namespace bulkhead::sim {

// Random requests on a few keys and leases, so that they collide.
class Workload {
 public:
  Workload(Cluster& cluster, bool large_values)
      : simulator_(cluster.simulator()),
        model_(cluster.checker().model()),
        large_values_left_(large_values ? kLargeValues : 0) {}

  void Issue(Machine& machine);

 private:
  // Together, more than one chunk of a snapshot.
  static constexpr int kLargeValues = 8;
  static constexpr size_t kLargeValueBytes = 150 << 10;

  void Write(Machine& machine);
  void UseLease(Machine& machine);
  void Watch(Machine& machine);
  std::string AnyKey();
  std::string NewValue();
  int64_t RecentRevision();
  // 0 if there has been none.
  int64_t RecentLease();

  Simulator& simulator_;
  const Model& model_;
  int large_values_left_;
  uint64_t values_ = 0;
};

}  // namespace bulkhead::sim
