#pragma once

#include <cstdint>
#include <string>

namespace bulkhead::disk_faults {

// Begins the record in `control` again, with everything below `root` taken as synced.
void StartRecord(const std::string& control, const std::string& root);

// Rewrites `root` as a power cut might have left it, and begins the record again. Nothing may be
// using it.
void ApplyPowerCut(const std::string& control, const std::string& root, uint64_t seed);

}  // namespace bulkhead::disk_faults
