#pragma once

#include <absl/status/status.h>

#include <string_view>

namespace bulkhead::net {

// Counts a refusal under the label `bound`, logs it at a limited rate, and returns `status`.
// docs/limits.md lists the labels.
absl::Status Refusal(std::string_view bound, absl::Status status);

// The error for a request that stopped arriving part-way. Nothing of it has been carried out.
absl::Status HalfSent();

}  // namespace bulkhead::net
