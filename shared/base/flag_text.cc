#include "shared/base/flag_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <charconv>

#include "shared/base/status.h"

namespace bulkhead {
namespace {

// std::from_chars takes neither a plus sign nor a prefix.
template <typename T>
bool ParseAnyInteger(std::string text, int base, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  const size_t start = text.starts_with('-') ? 1 : 0;
  if (base == 0 && text.size() > start + 1 && text[start] == '0') {
    const char prefix = absl::ascii_tolower(static_cast<unsigned char>(text[start + 1]));
    base = prefix == 'x' ? 16 : prefix == 'b' ? 2 : 8;
    // The zero that is left in the prefix's place keeps a sign from following it.
    if (base != 8 || prefix == 'o') text.replace(start, 2, text.size() > start + 2 ? "0" : "");
  }
  const char* begin = text.data();
  const char* end = begin + text.size();
  const auto result = std::from_chars(begin, end, value, base == 0 ? 10 : base);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

bool ParseInteger(std::string_view text, int base, int64_t& value) {
  return ParseAnyInteger(std::string(text), base, value);
}

bool ParseInteger(std::string_view text, int base, uint64_t& value) {
  return ParseAnyInteger(std::string(text), base, value);
}

std::optional<absl::Duration> ParseDuration(std::string_view text) {
  // Go takes the micro sign and the Greek letter.
  const std::string ascii = absl::StrReplaceAll(ToAbsl(text), {{"\u00b5", "u"}, {"\u03bc", "u"}});
  absl::Duration duration;
  if (!absl::ParseDuration(ascii, &duration)) return std::nullopt;
  return duration;
}

std::optional<Duration> ParseDurationUpTo(std::string_view text, Duration max) {
  const std::optional<absl::Duration> duration = ParseDuration(text);
  if (!duration || *duration < absl::ZeroDuration() || *duration > absl::FromChrono(max))
    return std::nullopt;
  return absl::ToChronoNanoseconds(*duration);
}

std::string FormatDuration(Duration duration) {
  return absl::FormatDuration(absl::FromChrono(duration));
}

std::vector<std::string> SplitList(std::string_view text, char separator) {
  std::vector<std::string> items;
  for (const absl::string_view item :
       absl::StrSplit(ToAbsl(text), separator, absl::SkipWhitespace()))
    items.emplace_back(absl::StripAsciiWhitespace(item));
  return items;
}

std::string WithScheme(std::string_view endpoint, bool secure) {
  const bool has_scheme = endpoint.find("://") != std::string_view::npos ||
                          endpoint.starts_with("unix:") || endpoint.starts_with("unixs:");
  const char* scheme = secure ? "https://" : "http://";
  return absl::StrCat(has_scheme ? "" : scheme, ToAbsl(endpoint));
}

}  // namespace bulkhead
