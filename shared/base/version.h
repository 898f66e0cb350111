#pragma once

namespace bulkhead {

// In a file of its own, so that tests can link a second build cheaply.
extern const char* const kVersion;

// What we report through etcd's API. Clients parse each part as an integer, so no suffixes.
inline constexpr const char* kEtcdVersion = "3.7.4";
inline constexpr const char* kEtcdClusterVersion = "3.7.0";

}  // namespace bulkhead
