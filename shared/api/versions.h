#pragma once

#include <cstdint>
#include <string>

namespace bulkhead {

// The highest cluster version that this release runs. Raise it with each new kind of entry, change
// to what an entry does, or new stored format, and use that only once the cluster has reached it.
extern const uint32_t kClusterLevel;

// The one etcd version that a downgrade may name.
inline constexpr const char* kEtcdDowngradeTarget = "3.6.0";

// What etcd's API reports as both the cluster version and the storage version.
const char* EtcdClusterVersion(bool downgraded);

// Such as "3.5.0".
std::string EtcdVersionOf(uint64_t minor);

// The body of /version.
std::string VersionJson(bool downgraded);

}  // namespace bulkhead
