#pragma once

#include <absl/status/statusor.h>

#include "shared/discovery/options.h"

namespace bulkhead::ctl {

// etcd's v3 discovery protocol: registers the member under /_etcd/registry/TOKEN/members in another
// cluster, and waits until as many have as .../_config/size says. The first to register are the
// members. It waits out an unreachable service for ever, and may be abandoned and run again.
absl::StatusOr<discovery::Members> FindMembersInRegistry(const discovery::Job& job);

}  // namespace bulkhead::ctl
