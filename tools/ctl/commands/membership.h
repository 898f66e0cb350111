#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

absl::StatusOr<uint64_t> ParseMemberId(const std::string& text);

inline constexpr const char* kClusterHelp = "Use every member's client URLs, not only --endpoints.";

// The target's own endpoints or, with `whole_cluster`, those that the members advertise.
absl::StatusOr<std::vector<std::string>> ChooseEndpoints(const Target& target, bool whole_cluster);

}  // namespace bulkhead::ctl
