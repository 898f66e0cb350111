#include "tools/ctl/text/moments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <map>

#include "shared/base/flag_text.h"
#include "shared/base/status.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {

std::optional<absl::Duration> ParseAge(std::string_view text) {
  static const std::map<std::string, int64_t> seconds_in = {
      {"second", 1},  {"sec", 1},   {"minute", 60},   {"min", 60},  {"hour", 3600},
      {"day", 86400}, {"d", 86400}, {"week", 604800}, {"w", 604800}};
  std::optional<absl::Duration> age = ParseDuration(text);
  if (!age) {
    const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
    const absl::string_view word = absl::StripAsciiWhitespace(ToAbsl(text.substr(digits)));
    const auto unit = seconds_in.find(std::string(absl::StripSuffix(word, "s")));
    double count = 0;
    if (unit == seconds_in.end() || !absl::SimpleAtod(ToAbsl(text.substr(0, digits)), &count))
      return std::nullopt;
    age = absl::Seconds(unit->second) * count;
  }
  return *age >= absl::ZeroDuration() && *age < absl::Hours(24 * 36500) ? age : std::nullopt;
}

absl::StatusOr<ParsedTime> ParseTime(const std::string& text, absl::Time now,
                                     const absl::TimeZone& local) {
  const absl::string_view whole = absl::StripAsciiWhitespace(text);
  if (absl::string_view rest = whole; absl::ConsumeSuffix(&rest, "ago")) {
    if (const auto age = ParseAge(ToStd(absl::StripAsciiWhitespace(rest))))
      return ParsedTime{now - *age, "by this host's clock"};
  }
  std::string stamp(whole);
  if (constexpr size_t kDateSize = 10; stamp.size() > kDateSize && stamp[kDateSize] == ' ')
    stamp[kDateSize] = 'T';
  for (const std::string format : {"%Y-%m-%dT%H:%M:%E*S", "%Y-%m-%dT%H:%M"}) {
    absl::Time time;
    if (absl::ParseTime(format + "%Ez", stamp, &time, nullptr) && time != absl::InfiniteFuture() &&
        time != absl::InfinitePast()) {
      return ParsedTime{time, "in the zone that it names"};
    }
    if (!absl::ascii_isdigit(stamp[0]) || !absl::ParseTime(format, stamp, local, &time, nullptr))
      continue;
    absl::Time as_utc;
    absl::ParseTime(format, stamp, &as_utc, nullptr);
    if (local.At(absl::ToCivilSecond(as_utc, absl::UTCTimeZone())).kind !=
        absl::TimeZone::TimeInfo::UNIQUE) {
      return absl::InvalidArgumentError(
          GoQuote(text) + " falls in a change of this host's clocks: add its offset from UTC");
    }
    return ParsedTime{time, absl::FormatTime("in this host's zone, %Z (%Ez)", time, local)};
  }
  return absl::InvalidArgumentError(GoQuote(text) +
                                    R"( is not a time, such as 2026-01-31T23:59:00Z or "10m ago")");
}

}  // namespace bulkhead::ctl
