#pragma once

#include <string>
#include <string_view>

#include "shared/metrics/board.h"

namespace bulkhead::metrics {

inline constexpr std::string_view kExpositionType = "text/plain; version=0.0.4; charset=utf-8";

// The body of /metrics: the values, and what follows from the processes.
std::string Exposition(Reading reading);

}  // namespace bulkhead::metrics
