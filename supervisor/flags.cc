#include "supervisor/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "supervisor/flag_table.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

using std::chrono::milliseconds;

constexpr uint64_t kFrontendsMax = 64;
// Leaves a peer message or a log record far below the 2 GiB that protobuf can encode.
constexpr uint64_t kRequestBytesLimit = 1 << 30;

struct Given {
  std::string source;  // "--name" or "ETCD_NAME".
  std::string value;
};
using GivenFlags = std::map<std::string_view, Given>;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

const Flag* FindFlag(std::string_view name) {
  const std::vector<Flag>& flags = FlagTable();
  const auto found =
      std::find_if(flags.begin(), flags.end(), [&](const Flag& flag) { return flag.name == name; });
  return found == flags.end() ? nullptr : &*found;
}

// Go's syntax, which CLI11 cannot be made to follow: one dash or two, "--flag=" for an empty value,
// and a boolean that never takes the next word.
absl::Status ReadArguments(const std::vector<std::string>& arguments, GivenFlags& given) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::string_view word = arguments[i];
    if (word == "--" && i + 1 == arguments.size()) break;
    if (word.size() < 2 || !word.starts_with('-') || word == "--") {
      return Invalid(Quote(word), " is not a flag (a boolean is written --flag=false)");
    }
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    const size_t equals = word.find('=');
    const std::string_view name = word.substr(0, equals);
    const Flag* flag = FindFlag(name == "h" ? "help" : name);
    const std::string source = absl::StrCat("--", ToAbsl(name));
    if (flag == nullptr)
      return absl::InvalidArgumentError("flag provided but not defined: " + Quote(source));
    if (equals != std::string_view::npos) {
      given[flag->name] = {source, std::string(word.substr(equals + 1))};
    } else if (flag->is_bool) {
      given[flag->name] = {source, "true"};
    } else if (++i < arguments.size()) {
      given[flag->name] = {source, arguments[i]};
    } else {
      return absl::InvalidArgumentError(source + " needs a value");
    }
  }
  return absl::OkStatus();
}

void ReadEnvironment(const std::vector<std::string>& environment, GivenFlags& given,
                     std::vector<std::string>& warnings) {
  constexpr std::string_view kPrefix = "ETCD_";
  for (const std::string& entry : environment) {
    const size_t equals = entry.find('=');
    if (!entry.starts_with(kPrefix) || equals == std::string::npos || equals + 1 == entry.size())
      continue;
    const std::string variable = entry.substr(0, equals);
    const Flag* flag = FindFlag(
        absl::StrReplaceAll(absl::AsciiStrToLower(variable.substr(kPrefix.size())), {{"_", "-"}}));
    if (flag == nullptr || flag->name == "version" || flag->name == "help") {
      warnings.push_back(Quote(variable) + " is not a setting, and is ignored");
    } else if (!given.try_emplace(flag->name, Given{variable, entry.substr(equals + 1)}).second) {
      warnings.push_back(
          absl::StrCat(variable, " is ignored because --", ToAbsl(flag->name), " is given"));
    }
  }
}

absl::Status Apply(const Flag& flag, const Given& given, Settings& settings,
                   std::vector<std::string>& warnings) {
  switch (flag.support) {
    case Flag::Support::kNoEffect:
      warnings.push_back(absl::StrCat(given.source, " does nothing: ", ToAbsl(flag.help)));
      return absl::OkStatus();
    case Flag::Support::kRefused:
      if (given.value == flag.default_value) return absl::OkStatus();
      return Invalid(given.source, " cannot be used: ", ToAbsl(flag.help));
    case Flag::Support::kWorks:
      break;
  }
  const absl::Status status = flag.set(given.value, settings, warnings);
  if (status.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("invalid value ", Quote(given.value), " for ",
                                                 given.source, ": ", status.message()));
}

absl::Status ResolveAutoCompaction(Settings& settings) {
  constexpr int64_t kHoursMax = int64_t{24} * 365 * 50;
  const std::string& text = settings.auto_compaction_retention;
  if (text.empty()) return absl::OkStatus();
  int64_t number = 0;
  const bool is_number = ParseValue(text, number).ok() && number >= 0;
  if (settings.auto_compaction_mode == "revision") {
    if (!is_number)
      return Invalid("--auto-compaction-retention ", Quote(text), " is not a number of revisions");
    settings.config.auto_compaction_revisions = number;
  } else if (is_number) {
    settings.config.auto_compaction_period = std::chrono::hours(std::min(number, kHoursMax));
  } else if (!ParseValue(text, settings.config.auto_compaction_period).ok()) {
    return Invalid("--auto-compaction-retention ", Quote(text),
                   " is neither a number of hours nor a duration");
  }
  return absl::OkStatus();
}

// etcd reads 0 or nothing as "the default" in these.
void FillDefaults(Settings& settings) {
  Config& config = settings.config;
  const Config defaults;
  if (config.name.empty()) config.name = defaults.name;
  if (config.data_dir.empty()) config.data_dir = config.name + ".etcd";
  config.data_dir = std::filesystem::absolute(config.data_dir);
  const std::filesystem::path member_dir = std::filesystem::path(config.data_dir) / "member";
  config.wal_dir =
      config.wal_dir.empty() ? member_dir / "wal" : std::filesystem::absolute(config.wal_dir);
  config.store_dir = member_dir / "store";
  if (config.initial_cluster.empty())
    config.initial_cluster[config.name] = config.initial_advertise_peer_urls;
  if (config.quota_backend_bytes == 0) config.quota_backend_bytes = defaults.quota_backend_bytes;
  if (config.snapshot_count == 0) config.snapshot_count = defaults.snapshot_count;
  if (config.snapshot_catchup_entries == 0)
    config.snapshot_catchup_entries = defaults.snapshot_catchup_entries;
  if (config.max_concurrent_streams == 0 || config.max_concurrent_streams > UINT32_MAX)
    config.max_concurrent_streams = UINT32_MAX;
  Duration& progress = config.watch_progress_notify_interval;
  progress = progress == Duration{} ? defaults.watch_progress_notify_interval
                                    : std::max<Duration>(progress, milliseconds(100));
}

absl::Status Check(const Settings& settings, const GivenFlags& given) {
  const Config& config = settings.config;
  if (!IsUtf8(config.name)) return Invalid("--name is not valid UTF-8");
  if (config.heartbeat_interval == Duration{})
    return Invalid("--heartbeat-interval must be above 0");
  if (config.election_timeout < 5 * config.heartbeat_interval) {
    return Invalid("--election-timeout must be at least 5 times --heartbeat-interval");
  }
  if (config.election_timeout > milliseconds(50'000))
    return Invalid("--election-timeout must be at most 50000");
  if (config.disk_stall_timeout == Duration{})
    return Invalid("--disk-stall-timeout must be above 0");
  if (settings.daemon_hang_timeout != Duration{} &&
      settings.daemon_hang_timeout < milliseconds(100)) {
    return Invalid("--daemon-hang-timeout must be 0, or at least 100ms");
  }
  if (config.max_request_bytes > kRequestBytesLimit)
    return Invalid("--max-request-bytes must be at most ", kRequestBytesLimit);
  if (settings.frontends < 1 || settings.frontends > kFrontendsMax)
    return Invalid("--frontends must be from 1 to ", kFrontendsMax);
  if (settings.listen_client_urls.empty()) return Invalid("--listen-client-urls names no URL");
  if (settings.listen_peer_urls.empty()) return Invalid("--listen-peer-urls names no URL");
  if (config.initial_advertise_peer_urls.empty())
    return Invalid("--initial-advertise-peer-urls names no URL");
  if (config.advertise_client_urls.empty() ||
      (given.contains("listen-client-urls") && !given.contains("advertise-client-urls"))) {
    return Invalid(
        "--advertise-client-urls is required when --listen-client-urls is set explicitly");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& arguments,
                                      const std::vector<std::string>& environment,
                                      std::vector<std::string>& warnings) {
  GivenFlags given;
  RETURN_IF_ERROR(ReadArguments(arguments, given));
  ReadEnvironment(environment, given, warnings);
  Settings settings;
  for (const Flag& flag : FlagTable()) {
    if (const auto found = given.find(flag.name); found != given.end()) {
      RETURN_IF_ERROR(Apply(flag, found->second, settings, warnings));
    } else if (flag.set) {
      CHECK(flag.set(flag.default_value, settings, warnings).ok());
    }
  }
  if (settings.show_help || settings.show_version) return settings;
  RETURN_IF_ERROR(ResolveAutoCompaction(settings));
  FillDefaults(settings);
  RETURN_IF_ERROR(Check(settings, given));
  return settings;
}

std::string HelpText() {
  std::string text =
      "Usage: bulkhead [flags]\n\n"
      "Runs one member of a cluster that serves etcd's API. A flag may also be given as a "
      "variable:\n"
      "ETCD_DATA_DIR for --data-dir. Lists are separated by commas.\n\n";
  for (const Flag& flag : FlagTable()) {
    if (flag.support != Flag::Support::kWorks) continue;
    absl::StrAppend(&text, "  --", ToAbsl(flag.name), flag.default_value.empty() ? "" : "=",
                    ToAbsl(flag.default_value), "\n      ", ToAbsl(flag.help), "\n");
  }
  return text;
}

}  // namespace bulkhead::supervisor
