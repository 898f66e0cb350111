#pragma once

#include <string>
#include <string_view>

namespace bulkhead::disk_faults {

// Carries out the rules in the directory `control` for one call, which may take any time. Returns
// the errno that the call must fail with, or 0.
int ObeyRules(const std::string& control, std::string_view operation, const std::string& path);

}  // namespace bulkhead::disk_faults
