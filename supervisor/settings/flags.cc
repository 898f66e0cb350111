#include "supervisor/settings/flags.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <netdb.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "shared/base/check.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "supervisor/settings/discovery_settings.h"
#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flag_values.h"
#include "supervisor/settings/sources.h"
#include "supervisor/settings/tls_settings.h"

namespace bulkhead::supervisor {
namespace {

using std::chrono::milliseconds;

constexpr uint64_t kFrontendsMax = 64;
// Leaves a peer message or a log record far below the 2 GiB that protobuf can encode.
constexpr uint64_t kRequestBytesLimit = 1 << 30;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

absl::Status Apply(const Flag& flag, const RawSetting& raw, Settings& settings,
                   std::vector<std::string>& warnings) {
  switch (flag.support) {
    case Flag::Support::kNoEffect:
      warnings.push_back(absl::StrCat(raw.Source(), " does nothing: ", ToAbsl(flag.help)));
      return absl::OkStatus();
    case Flag::Support::kRefused:
      if (raw.value == flag.default_value) return absl::OkStatus();
      return Invalid(raw.Source(), " cannot be used: ", ToAbsl(flag.help));
    case Flag::Support::kRenamed:
      return absl::OkStatus();
    case Flag::Support::kWorks:
      break;
  }
  const absl::Status status = flag.set(raw.value, settings, warnings);
  if (status.ok()) return absl::OkStatus();
  const std::string value = flag.is_secret ? "" : " " + Quote(raw.value);
  return absl::InvalidArgumentError(absl::StrCat(raw.place, raw.place.empty() ? "" : ": ",
                                                 "invalid value", value, " for ", raw.key, ": ",
                                                 status.message()));
}

absl::Status ResolveAutoCompaction(Settings& settings, std::vector<std::string>& warnings) {
  constexpr int64_t kHoursMax = int64_t{24} * 365 * 50;
  const std::string& text = settings.auto_compaction_retention;
  if (text.empty()) return absl::OkStatus();
  int64_t number = 0;
  Duration duration{};
  // etcd reads the number as decimal, even after a leading zero.
  const bool is_number =
      (absl::SimpleAtoi(text, &number) || ParseValue(text, number).ok()) && number >= 0;
  if (!is_number && !ParseSignedDuration(text, duration).ok())
    return Invalid("--auto-compaction-retention ", Quote(text),
                   " is neither a number nor a duration");
  duration = std::max(duration, Duration{});
  if (settings.auto_compaction_mode != "revision") {
    settings.config.auto_compaction_period =
        is_number ? std::chrono::hours(std::min(number, kHoursMax)) : duration;
  } else if (is_number) {
    settings.config.auto_compaction_revisions = number;
  } else {
    settings.config.auto_compaction_revisions = std::chrono::nanoseconds(duration).count();
    warnings.push_back(
        absl::StrCat("--auto-compaction-retention is a duration, and --auto-compaction-mode is "
                     "revision, so as in etcd it means ",
                     settings.config.auto_compaction_revisions, " revisions"));
  }
  return absl::OkStatus();
}

void FillNameAndDataDir(Config& config) {
  if (config.name.empty()) config.name = Config().name;
  if (config.data_dir.empty()) config.data_dir = config.name + ".etcd";
  config.data_dir = std::filesystem::absolute(config.data_dir);
}

// For these flags, etcd reads 0 or an empty value as the default.
void FillDefaults(Settings& settings) {
  Config& config = settings.config;
  const Config defaults;
  const std::filesystem::path member_dir = std::filesystem::path(config.data_dir) / "member";
  config.wal_dir =
      config.wal_dir.empty() ? member_dir / "wal" : std::filesystem::absolute(config.wal_dir);
  config.store_dir = member_dir / "store";
  if (config.initial_cluster.empty() && !settings.discovery.enabled())
    config.initial_cluster[config.name] = config.initial_advertise_peer_urls;
  // A browser sends its origin without the slash.
  for (std::string& origin : config.cors) origin = std::string(absl::StripSuffix(origin, "/"));
  if (settings.self_signed_cert_validity == 0 && !settings.config_file.empty())
    settings.self_signed_cert_validity = 1;
  if (config.quota_backend_bytes == 0) config.quota_backend_bytes = defaults.quota_backend_bytes;
  if (config.snapshot_count == 0) config.snapshot_count = defaults.snapshot_count;
  if (config.snapshot_catchup_entries == 0)
    config.snapshot_catchup_entries = defaults.snapshot_catchup_entries;
  if (config.max_concurrent_streams == 0 || config.max_concurrent_streams > UINT32_MAX)
    config.max_concurrent_streams = UINT32_MAX;
  if (config.warning_unary_request_duration == Duration{})
    config.warning_unary_request_duration = defaults.warning_unary_request_duration;
  Duration& progress = config.watch_progress_notify_interval;
  progress = progress == Duration{} ? defaults.watch_progress_notify_interval
                                    : std::max<Duration>(progress, milliseconds(100));
}

absl::Status CheckListenHosts(const char* flag, const std::vector<Url>& urls) {
  for (const Url& url : urls) {
    if (url.is_unix() || url.host.empty() || url.host == "localhost") continue;
    addrinfo numeric{};
    numeric.ai_flags = AI_NUMERICHOST;
    addrinfo* address = nullptr;
    if (getaddrinfo(url.host.c_str(), nullptr, &numeric, &address) != 0)
      return Invalid("cannot listen on ", url.text, " (", flag,
                     "): the host must be an IP address or localhost");
    freeaddrinfo(address);
  }
  return absl::OkStatus();
}

absl::Status Check(const Settings& settings, const RawSettings& raw) {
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
  if (config.batch_delay_max > milliseconds(20))
    return Invalid("--batch-delay-max must be at most 20ms");
  const uint64_t store_memory = config.store_memory_bytes;
  if (store_memory != 0 && (store_memory < (16 << 20) || store_memory > (uint64_t{1} << 40)))
    return Invalid(
        "--store-memory-bytes must be 0, or from 16777216 (16 MiB) to 1099511627776 (1 TiB)");
  if (settings.daemon_hang_timeout != Duration{} &&
      settings.daemon_hang_timeout < milliseconds(100)) {
    return Invalid("--daemon-hang-timeout must be 0, or at least 100ms");
  }
  if (settings.upgrade_timeout < milliseconds(100))
    return Invalid("--upgrade-timeout must be at least 100ms");
  if (config.enable_distributed_tracing && config.distributed_tracing_sampling_rate > 1'000'000)
    return Invalid("--distributed-tracing-sampling-rate must be at most 1000000");
  if (settings.frontends < 1 || settings.frontends > kFrontendsMax)
    return Invalid("--frontends must be from 1 to ", kFrontendsMax);
  if (config.compact_hash_check_time == Duration{})
    return Invalid("--compact-hash-check-time must be above 0");
  if (settings.enable_log_rotation &&
      std::count_if(
          settings.log_outputs.begin(), settings.log_outputs.end(),
          [](const std::string& output) { return LogTargetOf(output) == LogTarget::kFile; }) != 1)
    return Invalid("--enable-log-rotation needs exactly one file in --log-outputs");
  RETURN_IF_ERROR(CheckListenHosts("--listen-client-urls", settings.listen_client_urls));
  RETURN_IF_ERROR(CheckListenHosts("--listen-client-http-urls", settings.listen_client_http_urls));
  RETURN_IF_ERROR(CheckListenHosts("--listen-metrics-urls", settings.listen_metrics_urls));
  RETURN_IF_ERROR(CheckListenHosts("--listen-peer-urls", settings.listen_peer_urls));
  if (config.initial_advertise_peer_urls.empty())
    return Invalid("--initial-advertise-peer-urls names no URL");
  if (raw.contains("listen-client-urls") && !raw.contains("advertise-client-urls") &&
      settings.config_file.empty()) {
    return Invalid(
        "--advertise-client-urls is required when --listen-client-urls is set explicitly");
  }
  return absl::OkStatus();
}

// A check's error names flags. For each that was set by a variable or a file, this adds where.
absl::Status WithSources(const absl::Status& failure, const RawSettings& raw) {
  std::string text(failure.message());
  std::set<absl::string_view> seen;
  for (absl::string_view word : absl::StrSplit(failure.message(), absl::ByAnyChar(" ,;:=()"))) {
    if (!absl::ConsumePrefix(&word, "--") || !seen.insert(word).second) continue;
    const auto found = raw.find(ToStd(word));
    if (found != raw.end() && found->second.Source() != absl::StrCat("--", word))
      absl::StrAppend(&text, "\n  --", word, " is set by ", found->second.Source());
  }
  return {failure.code(), text};
}

std::string Describe(const Settings& settings, const RawSettings& raw) {
  std::string text;
  for (const Flag& flag : FlagTable()) {
    if (!flag.set || flag.is_command) continue;
    const auto found = raw.find(flag.name);
    std::string value = found == raw.end() ? flag.default_value : found->second.value;
    if (flag.get) value = flag.get(settings);
    if (flag.is_secret && !value.empty()) value = "********";
    const bool is_plain =
        IsUtf8(value) && std::none_of(value.begin(), value.end(), absl::ascii_iscntrl);
    absl::StrAppend(&text, "--", flag.name, "=", is_plain ? value : Quote(value), "\n");
  }
  return text;
}

absl::Status Resolve(Settings& settings, const RawSettings& raw,
                     std::vector<std::string>& warnings) {
  // etcd treats an --initial-cluster that equals its default as not given, and derives it from
  // --name.
  if (FormatValue(settings.config.initial_cluster) == "default=http://localhost:2380" &&
      (settings.config.name != "default" || settings.discovery.enabled())) {
    settings.config.initial_cluster.clear();
  }
  FillNameAndDataDir(settings.config);
  RETURN_IF_ERROR(ResolveDiscovery(settings));
  RETURN_IF_ERROR(ResolveAutoCompaction(settings, warnings));
  if (settings.config.max_request_bytes > kRequestBytesLimit) {
    warnings.push_back(absl::StrCat("--max-request-bytes is lowered to ", kRequestBytesLimit));
    settings.config.max_request_bytes = kRequestBytesLimit;
  }
  FillDefaults(settings);
  RETURN_IF_ERROR(Check(settings, raw));
  RETURN_IF_ERROR(ResolveTls(settings, warnings));
  RETURN_IF_ERROR(CheckAuth(settings.config, warnings));
  // A member that has a log never reads these flags, whatever they say.
  if (settings.check_config && !HasMember(settings.config)) return CheckFirstStart(settings);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const std::vector<std::string>& arguments,
                                      const std::vector<std::string>& environment,
                                      std::vector<std::string>& warnings) {
  const absl::StatusOr<RawSettings> gathered = GatherRawSettings(arguments, environment, warnings);
  RETURN_IF_ERROR(gathered.status());
  const RawSettings& raw = *gathered;
  Settings settings;
  absl::Status initial_cluster;  // Its faults matter only at a first start.
  for (const Flag& flag : FlagTable()) {
    if (const auto found = raw.find(flag.name); found != raw.end()) {
      const absl::Status status = Apply(flag, found->second, settings, warnings);
      if (flag.name == "initial-cluster") {
        initial_cluster = status;
      } else {
        RETURN_IF_ERROR(status);
      }
    } else if (flag.set) {
      CHECK(flag.set(flag.default_value, settings, warnings).ok());
    }
  }
  if (settings.show_help || settings.show_version) return settings;
  if (const absl::Status status = Resolve(settings, raw, warnings); !status.ok())
    return WithSources(status, raw);
  if (!initial_cluster.ok()) {
    if (!HasMember(settings.config)) return initial_cluster;
    warnings.emplace_back(initial_cluster.message());
    // Otherwise a member that has no identity yet would found a cluster from a half-read list.
    settings.config.initial_cluster.clear();
  }
  settings.description = Describe(settings, raw);
  return settings;
}

}  // namespace bulkhead::supervisor
