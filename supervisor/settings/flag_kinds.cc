#include "supervisor/settings/flag_kinds.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <filesystem>

#include "shared/base/check.h"
#include "shared/base/status.h"

namespace bulkhead::supervisor {
namespace {

using Text = std::string_view;

// Passes each value through `filter`, which may refuse or rewrite it.
Flag Filtered(Flag flag, std::function<absl::Status(std::string& value)> filter) {
  flag.set = [set = std::move(flag.set), filter = std::move(filter)](Text text, Settings& settings,
                                                                     Warnings& warnings) {
    std::string value(text);
    RETURN_IF_ERROR(filter(value));
    return set(value, settings, warnings);
  };
  return flag;
}

template <typename... Parts>
absl::Status Expected(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", parts...));
}

}  // namespace

Flag OneOf(std::vector<std::string> choices, Flag text) {
  return Filtered(std::move(text), [choices = std::move(choices)](std::string& value) {
    if (std::find(choices.begin(), choices.end(), value) != choices.end()) return absl::OkStatus();
    std::vector<std::string> shown = choices;
    std::erase(shown, "");
    return Expected("one of ", absl::StrJoin(shown, ", "));
  });
}

Flag WithAliases(std::map<std::string, std::string> aliases, bool any_case, Flag text) {
  return Filtered(std::move(text), [aliases = std::move(aliases), any_case](std::string& value) {
    if (any_case) absl::AsciiStrToLower(&value);
    if (const auto found = aliases.find(value); found != aliases.end()) value = found->second;
    return absl::OkStatus();
  });
}

Flag Between(int64_t min, int64_t max, Flag number) {
  return Filtered(std::move(number), [=](std::string& value) {
    int64_t parsed = 0;
    if (ParseValue(value, parsed).ok() && parsed >= min && parsed <= max) return absl::OkStatus();
    return Expected("a whole number from ", min, " to ", max);
  });
}

Flag ZeroIfNegative(Flag flag) {
  return Filtered(std::move(flag), [](std::string& value) {
    int64_t number = 0;
    Duration duration{};
    if ((ParseValue(value, number).ok() && number < 0) ||
        (ParseSignedDuration(value, duration).ok() && duration < Duration{})) {
      value = FormatValue(int64_t{0});
    }
    return absl::OkStatus();
  });
}

Flag Path(Flag text) {
  return Filtered(std::move(text), [](std::string& value) {
    if (value.empty()) return absl::OkStatus();
    std::error_code error;
    value = std::filesystem::absolute(value, error);
    return error ? Expected("an absolute path: the working directory is gone") : absl::OkStatus();
  });
}

Flag Urls(Flag list) {
  return Filtered(std::move(list), [](std::string& value) {
    std::vector<Url> urls;
    RETURN_IF_ERROR(ParseValue(value, urls));
    value = FormatValue(urls);
    return absl::OkStatus();
  });
}

Flag CountOf(Duration unit, std::string unit_name, Flag duration) {
  duration.is_duration = false;
  duration.get = [unit, get = std::move(duration.get)](const Settings& settings) {
    Duration value{};
    CHECK(ParseValue(get(settings), value).ok());
    return absl::StrCat(value / unit);
  };
  return Filtered(std::move(duration), [unit, name = std::move(unit_name)](std::string& value) {
    uint64_t count = 0;
    if (!ParseValue(value, count).ok()) return Expected("a number of ", name);
    count = std::min<uint64_t>(count, INT32_MAX / 2);
    value = FormatValue(unit * static_cast<int64_t>(count));
    return absl::OkStatus();
  });
}

Flag Either(const std::string& if_false, const std::string& if_true, Flag boolean) {
  boolean.is_bool = false;
  boolean.get = [=, get = std::move(boolean.get)](const Settings& settings) {
    return get(settings) == "true" ? if_true : if_false;
  };
  return Filtered(std::move(boolean), [=](std::string& value) {
    if (value != if_false && value != if_true) return Expected(if_false, " or ", if_true);
    value = FormatValue(value == if_true);
    return absl::OkStatus();
  });
}

}  // namespace bulkhead::supervisor
