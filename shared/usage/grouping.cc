#include "shared/usage/grouping.h"

namespace bulkhead::usage {

absl::Status Validate(const operationspb::Grouping& grouping) {
  if (grouping.depth() == 0) return absl::InvalidArgumentError("the depth must be at least 1");
  // With a longer one, a group's keys need not be neighbours.
  if (grouping.separator().size() != 1)
    return absl::InvalidArgumentError("the separator must be one byte");
  return absl::OkStatus();
}

std::string_view GroupOf(std::string_view key, const operationspb::Grouping& grouping) {
  const char separator = grouping.separator().front();
  size_t end = grouping.prefix().size();
  if (end < key.size() && key[end] == separator) ++end;
  for (uint32_t level = 0; level < grouping.depth(); ++level, ++end) {
    end = key.find(separator, end);
    if (end == std::string_view::npos) return key;
  }
  return key.substr(0, end);
}

}  // namespace bulkhead::usage
