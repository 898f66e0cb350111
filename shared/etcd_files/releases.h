#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string_view>

#include "proto/bulkhead/log.pb.h"

namespace bulkhead::etcd_files {

// Whether a member that runs this etcd applies entries as we do in a cluster at version 3.`minor`.
// The error says what to upgrade to.
absl::Status CheckPeerRelease(std::string_view version, uint32_t minor);

// The other two are what the members' flags say.
logpb::EtcdMode ModeOf(uint32_t minor, int64_t lease_ttl_min, uint64_t learners_max);

}  // namespace bulkhead::etcd_files
