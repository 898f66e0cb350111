#pragma once

#include <absl/status/status.h>

#include <string_view>

namespace bulkhead::frontend {

// What a new call to the RPC at `path` gets while this member's data differs from the majority's.
// OK for the few RPCs that are still served, because they help to find the cause.
absl::Status RefusalWhileDiverged(std::string_view path);

}  // namespace bulkhead::frontend
