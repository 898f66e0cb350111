#pragma once

#include <absl/status/statusor.h>

#include "shared/discovery/options.h"

namespace bulkhead::ctl {

// etcd's v3 discovery protocol: registers the member under /_etcd/registry/TOKEN/members in another
// cluster, and waits until the number of members in .../_config/size have registered. The first to
// register are the members. It waits out an unreachable service for ever, and may be abandoned and
// run again.
absl::StatusOr<discovery::Members> FindMembersInRegistry(const discovery::Job& job);

}  // namespace bulkhead::ctl
