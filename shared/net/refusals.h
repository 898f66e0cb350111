#pragma once

#include <absl/status/status.h>

#include <string_view>

namespace bulkhead::net {

// Records that a client has met a bound, and returns `status`. docs/limits.md names the bounds.
// Each refusal is counted, and now and then one is logged.
absl::Status Refusal(std::string_view bound, absl::Status status);

// A request stopped arriving before it was whole, so nothing of it has been carried out.
absl::Status HalfSent();

}  // namespace bulkhead::net
