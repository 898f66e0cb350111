#include "supervisor/settings/log_options.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "shared/base/fd.h"
#include "shared/base/quote.h"
#include "supervisor/settings/suggest.h"

namespace bulkhead::supervisor {

absl::Status ParseRotation(std::string_view json, LogRotation& rotation,
                           std::vector<std::string>& warnings) {
  rotation = {};
  if (json.empty()) return absl::OkStatus();
  const auto object = nlohmann::json::parse(json, nullptr, false);
  if (!object.is_object()) return absl::InvalidArgumentError("expected a JSON object");
  const std::map<std::string, uint64_t*> numbers = {{"maxsize", &rotation.megabytes_max},
                                                    {"maxage", &rotation.days_max},
                                                    {"maxbackups", &rotation.backups_max}};
  const std::map<std::string, bool*> booleans = {{"localtime", &rotation.local_time},
                                                 {"compress", &rotation.compress}};
  for (const auto& item : object.items()) {
    const std::string key = absl::AsciiStrToLower(item.key());
    const nlohmann::json& value = item.value();
    if (value.is_null()) continue;
    if (const auto number = numbers.find(key); number != numbers.end()) {
      if (!value.is_number_integer())
        return absl::InvalidArgumentError("expected a whole number for " + key);
      *number->second =
          value.is_number_unsigned() ? std::min(value.get<uint64_t>(), kRotationNumberMax) : 0;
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
  if (rotation.megabytes_max == 0) rotation.megabytes_max = LogRotation().megabytes_max;
  return absl::OkStatus();
}

std::string FormatRotation(const LogRotation& rotation) {
  return nlohmann::json{{"maxsize", rotation.megabytes_max},
                        {"maxage", rotation.days_max},
                        {"maxbackups", rotation.backups_max},
                        {"localtime", rotation.local_time},
                        {"compress", rotation.compress}}
      .dump();
}

absl::Status CheckAuditLog(const std::string& path) {
  if (path.empty()) return absl::OkStatus();
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
  const Fd file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600));
  // A named pipe need not have its reader yet.
  if (file.valid() || (errno == ENXIO && std::filesystem::is_fifo(path, ignored)))
    return absl::OkStatus();
  return ErrnoError("--audit-log: cannot open " + Quote(path));
}

LogTarget LogTargetOf(std::string_view output) {
  // Under systemd the standard streams are sockets, which cannot be opened by these paths.
  if (output == "default" || output == "stderr" || output == "/dev/stderr")
    return LogTarget::kStderr;
  if (output == "stdout" || output == "/dev/stdout") return LogTarget::kStdout;
  return output == "systemd/journal" ? LogTarget::kJournal : LogTarget::kFile;
}

}  // namespace bulkhead::supervisor
