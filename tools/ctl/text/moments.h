#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <string_view>

// Times and ages, as people write them.
namespace bulkhead::ctl {

// A duration of Go's, or a number and a unit such as "7d" or "10 minutes". Never negative.
std::optional<absl::Duration> ParseAge(std::string_view text);

struct ParsedTime {
  absl::Time time;
  std::string how;  // Which zone or clock it was read by.
};

// RFC 3339, the same without a zone or seconds, or an age and "ago".
absl::StatusOr<ParsedTime> ParseTime(const std::string& text, absl::Time now,
                                     const absl::TimeZone& local);

}  // namespace bulkhead::ctl
