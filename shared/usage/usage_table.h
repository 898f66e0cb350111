#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/bulkhead/operations.pb.h"

namespace bulkhead::usage {

inline constexpr uint32_t kGroupsMax = 10'000;
// A longer prefix is cut in the answer.
inline constexpr size_t kNameBytesMax = 1024;

absl::Status Validate(const operationspb::UsageRequest& request);

struct Sizes {
  uint64_t keys = 0;
  uint64_t live_bytes = 0;
  uint64_t history_bytes = 0;
};

// Adds up keys by group, exactly, and holds only the largest groups.
class UsageTable {
 public:
  // The request must be valid.
  explicit UsageTable(operationspb::UsageRequest request) : request_(std::move(request)) {}

  // Keys must come in order, and begin with the prefix. One may come several times.
  void Add(std::string_view key, const Sizes& sizes);
  operationspb::UsageResponse Finish();

 private:
  void CloseGroup();

  const operationspb::UsageRequest request_;
  std::optional<std::string> group_;
  Sizes sizes_;                               // Of `group_`.
  std::vector<operationspb::Usage> largest_;  // A heap, with the smallest on top.
  operationspb::UsageResponse response_;
};

}  // namespace bulkhead::usage
