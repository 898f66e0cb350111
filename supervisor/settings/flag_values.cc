#include "supervisor/settings/flag_values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "shared/base/flag_text.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"

namespace bulkhead::supervisor {
namespace {

// Far beyond any use, and small enough that sums of a few durations cannot overflow.
constexpr absl::Duration kDurationMax = absl::Hours(24 * 365 * 50);

absl::Status Expect(bool parsed, const char* expected) {
  return parsed ? absl::OkStatus()
                : absl::InvalidArgumentError(absl::StrCat("expected ", expected));
}

// As Go and YAML write them: 1_000, 0x400, 0b1, 0o17 or 017, and 8.589934592e+09 from a template.
template <typename T>
bool ParseWhole(std::string_view text, T& out) {
  constexpr double kExactMax = 1ULL << 53;
  std::string digits = absl::AsciiStrToLower(absl::StripAsciiWhitespace(ToAbsl(text)));
  std::erase(digits, '_');
  if (ParseInteger(digits, 0, out)) return true;
  // "-0" is allowed for an unsigned flag too.
  if (int64_t zero = 0; ParseInteger(digits, 0, zero) && zero == 0) {
    out = 0;
    return true;
  }
  double number = 0;
  // Not 10.000, which may mean ten thousand.
  return (digits.find('e') != std::string::npos || digits.ends_with(".0")) &&
         absl::SimpleAtod(digits, &number) && std::abs(number) <= kExactMax &&
         number == std::floor(number) &&
         absl::SimpleAtoi(absl::StrCat(static_cast<int64_t>(number)), &out);
}

}  // namespace

absl::Status ParseValue(std::string_view text, std::string& out) {
  out = text;
  return absl::OkStatus();
}

absl::Status ParseValue(std::string_view text, bool& out) {
  return Expect(absl::SimpleAtob(ToAbsl(text), &out), "true or false");
}

absl::Status ParseValue(std::string_view text, int64_t& out) {
  return Expect(ParseWhole(text, out), "a whole number, which is octal after a leading zero");
}

absl::Status ParseValue(std::string_view text, uint64_t& out) {
  return Expect(ParseWhole(text, out),
                "a whole number, 0 or more, which is octal after a leading zero");
}

absl::Status ParseSignedDuration(std::string_view text, Duration& out) {
  const std::optional<absl::Duration> duration = ParseDuration(text);
  const bool parsed = duration && absl::AbsDuration(*duration) <= absl::Nanoseconds(INT64_MAX);
  if (parsed) out = absl::ToChronoNanoseconds(std::min(*duration, kDurationMax));
  return Expect(parsed, "a duration such as 100ms, 5s or 1h30m");
}

absl::Status ParseValue(std::string_view text, Duration& out) {
  RETURN_IF_ERROR(ParseSignedDuration(text, out));
  return Expect(out >= Duration{}, "a duration that is not negative");
}

absl::Status ParseValue(std::string_view text, std::vector<std::string>& out) {
  out = SplitList(text, text.find(kItemSeparator) == std::string_view::npos ? ',' : kItemSeparator);
  return absl::OkStatus();
}

absl::Status ParseValue(std::string_view text, std::vector<Url>& out) {
  std::vector<std::string> items;
  RETURN_IF_ERROR(ParseValue(text, items));
  std::map<std::string, Url> sorted;
  for (const std::string& item : items) {
    const bool is_path = absl::StartsWithIgnoreCase(item, "unix");
    const absl::StatusOr<Url> url =
        Url::Parse(is_path ? item : ToStd(absl::StripSuffix(item, "/")));
    if (!url.ok()) return url.status();
    sorted.emplace(url->text, *url);
  }
  out.clear();
  for (const auto& [canonical, url] : sorted) out.push_back(url);
  return absl::OkStatus();
}

absl::Status ParseValue(std::string_view text,
                        std::map<std::string, std::vector<std::string>>& out) {
  RETURN_IF_ERROR(Expect(IsUtf8(text), "valid UTF-8"));  // The names go into the log.
  std::vector<std::string> items;
  RETURN_IF_ERROR(ParseValue(text, items));
  out.clear();
  std::set<std::string> seen;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    RETURN_IF_ERROR(Expect(equals != std::string::npos && equals > 0 && equals + 1 < item.size(),
                           "name=URL,name=URL"));
    std::vector<Url> parsed;
    RETURN_IF_ERROR(ParseValue(item.substr(equals + 1), parsed));
    const std::string& url = parsed.front().text;
    if (!seen.insert(url).second)
      return absl::InvalidArgumentError(absl::StrCat(Quote(url), " appears twice"));
    std::vector<std::string>& urls =
        out[std::string(absl::StripAsciiWhitespace(item.substr(0, equals)))];
    urls.insert(std::upper_bound(urls.begin(), urls.end(), url), url);
  }
  return absl::OkStatus();
}

std::string FormatValue(const std::string& value) { return value; }
std::string FormatValue(bool value) { return value ? "true" : "false"; }
std::string FormatValue(int64_t value) { return absl::StrCat(value); }
std::string FormatValue(uint64_t value) { return absl::StrCat(value); }
std::string FormatValue(Duration value) { return FormatDuration(value); }
std::string FormatValue(const std::vector<std::string>& value) { return absl::StrJoin(value, ","); }

std::string FormatValue(const std::vector<Url>& value) {
  return absl::StrJoin(value, ",", [](std::string* out, const Url& url) { *out += url.text; });
}

std::string FormatValue(const std::map<std::string, std::vector<std::string>>& value) {
  std::vector<std::string> items;
  for (const auto& [name, urls] : value) {
    for (const std::string& url : urls) items.push_back(absl::StrCat(name, "=", url));
  }
  return FormatValue(items);
}

}  // namespace bulkhead::supervisor
