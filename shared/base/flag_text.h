#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/time.h"

// The syntax of flags' values, which is Go's, as in etcd's programs. Each program adds its own
// limits and error messages. A boolean needs only absl::SimpleAtob.
namespace bulkhead {

// Takes a sign. With base 0 the prefix decides: 0x, 0b, 0o or 0, and otherwise it is decimal. False
// if anything is left over, or the number is out of range.
bool ParseInteger(std::string_view text, int base, int64_t& value);
bool ParseInteger(std::string_view text, int base, uint64_t& value);

// Such as "1h30m" or "-1.5s". The result may be too large for a Duration, or infinite.
std::optional<absl::Duration> ParseDuration(std::string_view text);
// The same, but nothing for a duration that is negative or above `max`.
std::optional<Duration> ParseDurationUpTo(std::string_view text, Duration max);
std::string FormatDuration(Duration duration);

// Drops the white space around each item, and items that are empty.
std::vector<std::string> SplitList(std::string_view text, char separator = ',');

// Turns an endpoint written as host:port into a URL. An endpoint with a scheme stays as it is.
std::string WithScheme(std::string_view endpoint, bool secure);

}  // namespace bulkhead
