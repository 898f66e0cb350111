#pragma once

#include <absl/status/status.h>

#include <string_view>

#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::usage {

absl::Status Validate(const operationspb::Grouping& grouping);

// The beginning of `key` that names its group. The key must begin with the grouping's prefix. A
// group's keys are neighbours in the order of keys.
std::string_view GroupOf(std::string_view key, const operationspb::Grouping& grouping);

}  // namespace bulkhead::usage
