#pragma once

#include <cstdint>
#include <string>

namespace bulkhead::applier {

// The store's share of memory: `configured` unless that is 0. Otherwise 256 MiB, or less if the
// cgroup in the directory `cgroup`, or one above it, has a low limit. The store takes it only as it
// grows.
uint64_t StoreMemoryBudget(uint64_t configured, const std::string& cgroup);

}  // namespace bulkhead::applier
