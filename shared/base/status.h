#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string_view>

// Abseil's status codes have gRPC's numbers, so a status reaches the client unchanged.

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (::absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

namespace bulkhead {

// Debian's Abseil has a string_view of its own, which does not convert to or from the standard's.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string_view ToStd(absl::string_view text) { return {text.data(), text.size()}; }

}  // namespace bulkhead
