#include "supervisor/settings/log_options.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "shared/base/quote.h"
#include "supervisor/settings/suggest.h"

namespace bulkhead::supervisor {

absl::Status LogRotation::Parse(std::string_view json, std::vector<std::string>& warnings) {
  constexpr uint64_t kNumberMax = 1'000'000;
  *this = {};
  if (json.empty()) return absl::OkStatus();
  const auto object = nlohmann::json::parse(json, nullptr, false);
  if (!object.is_object()) return absl::InvalidArgumentError("expected a JSON object");
  const std::map<std::string, uint64_t*> numbers = {
      {"maxsize", &megabytes_max}, {"maxage", &days_max}, {"maxbackups", &backups_max}};
  const std::map<std::string, bool*> booleans = {{"localtime", &local_time},
                                                 {"compress", &compress}};
  for (const auto& item : object.items()) {
    const std::string key = absl::AsciiStrToLower(item.key());
    const nlohmann::json& value = item.value();
    if (value.is_null()) continue;
    if (const auto number = numbers.find(key); number != numbers.end()) {
      if (!value.is_number_integer())
        return absl::InvalidArgumentError("expected a whole number for " + key);
      *number->second =
          value.is_number_unsigned() ? std::min(value.get<uint64_t>(), kNumberMax) : 0;
    } else if (const auto boolean = booleans.find(key); boolean != booleans.end()) {
      if (!value.is_boolean())
        return absl::InvalidArgumentError("expected true or false for " + key);
      *boolean->second = value;
    } else if (key != "filename") {  // etcd reads it, and then uses --log-outputs, as we do.
      warnings.push_back(
          "--log-rotation-config-json ignores the unknown key " + Quote(key) +
          Suggest(key, {"maxsize", "maxage", "maxbackups", "localtime", "compress"}));
    }
  }
  if (megabytes_max == 0) megabytes_max = LogRotation().megabytes_max;
  return absl::OkStatus();
}

std::string LogRotation::Format() const {
  return nlohmann::json{{"maxsize", megabytes_max},
                        {"maxage", days_max},
                        {"maxbackups", backups_max},
                        {"localtime", local_time},
                        {"compress", compress}}
      .dump();
}

LogTarget LogTargetOf(std::string_view output) {
  // Under systemd the standard streams are sockets, which cannot be opened by these paths.
  if (output == "default" || output == "stderr" || output == "/dev/stderr")
    return LogTarget::kStderr;
  if (output == "stdout" || output == "/dev/stdout") return LogTarget::kStdout;
  return output == "systemd/journal" ? LogTarget::kJournal : LogTarget::kFile;
}

}  // namespace bulkhead::supervisor
