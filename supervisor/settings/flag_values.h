#pragma once

#include <absl/status/status.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/time.h"
#include "shared/base/url.h"

// The text of a flag's value, in etcd's syntax, to its type. An error says what was expected.
namespace bulkhead::supervisor {

// If a list holds this character, it separates the items instead of the comma. That lets an item
// from YAML hold a comma.
inline constexpr char kItemSeparator = '\0';

absl::Status ParseValue(std::string_view text, std::string& out);
absl::Status ParseValue(std::string_view text, bool& out);
absl::Status ParseValue(std::string_view text, int64_t& out);
absl::Status ParseValue(std::string_view text, uint64_t& out);
absl::Status ParseValue(std::string_view text, Duration& out);
// The same, but it also takes a negative duration. Both lower a duration above 50 years to 50
// years.
absl::Status ParseSignedDuration(std::string_view text, Duration& out);
absl::Status ParseValue(std::string_view text, std::vector<std::string>& out);
absl::Status ParseValue(std::string_view text, std::vector<Url>& out);
// name=URL,name=URL; a name may repeat.
absl::Status ParseValue(std::string_view text,
                        std::map<std::string, std::vector<std::string>>& out);

// The reverse of ParseValue.
std::string FormatValue(const std::string& value);
std::string FormatValue(bool value);
std::string FormatValue(int64_t value);
std::string FormatValue(uint64_t value);
std::string FormatValue(Duration value);
std::string FormatValue(const std::vector<std::string>& value);
std::string FormatValue(const std::vector<Url>& value);
std::string FormatValue(const std::map<std::string, std::vector<std::string>>& value);

}  // namespace bulkhead::supervisor
