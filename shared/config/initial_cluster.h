#pragma once

#include <absl/status/statusor.h>

#include "shared/config/config.h"

namespace bulkhead {

// How long a first start waits for a name that it must compare, as in etcd.
inline constexpr Duration kResolvePatience = std::chrono::seconds(30);

// Whether two lists of URLs lead to the same places. Where only the hosts' texts differ it resolves
// them, which blocks. UNAVAILABLE if the answer depends on a name that does not resolve.
absl::StatusOr<bool> AreSameUrls(const std::vector<std::string>& a,
                                 const std::vector<std::string>& b);

// The checks on --initial-cluster, which matter only until the member has an identity. The
// supervisor makes them before it creates anything. Raft makes them too, because a first start that
// failed leaves a log with no identity in it. It compares URLs with AreSameUrls.
absl::Status CheckInitialCluster(const Config& config);

}  // namespace bulkhead
