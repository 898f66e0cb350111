#include "supervisor/flag_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <type_traits>

#include "shared/base/status.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

using Text = std::string_view;
using Warnings = std::vector<std::string>;
using Setter = decltype(Flag::set);

template <typename T>
T& Field(Settings& settings, T Settings::*field) {
  return settings.*field;
}
template <typename T>
T& Field(Settings& settings, T Config::*field) {
  return settings.config.*field;
}

template <typename T, typename Owner>
Flag Plain(Text name, Text default_value, T Owner::*field, Text help) {
  const auto set = [field](Text value, Settings& settings, Warnings& /*warnings*/) {
    return ParseValue(value, Field(settings, field));
  };
  return {name, default_value, help, set, std::is_same_v<T, bool>};
}

template <typename Owner>
Setter OneOf(std::string Owner::*field, const std::vector<std::string>& choices) {
  return [=](Text value, Settings& settings, Warnings& /*warnings*/) {
    if (std::find(choices.begin(), choices.end(), value) == choices.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("expected one of ", absl::StrJoin(choices, ", ")));
    }
    return ParseValue(value, Field(settings, field));
  };
}

Setter Millis(Duration Config::*field) {
  return [field](Text value, Settings& settings, Warnings& /*warnings*/) {
    uint64_t millis = 0;
    if (!ParseValue(value, millis).ok() || millis > UINT32_MAX) {
      return absl::InvalidArgumentError("expected a number of milliseconds");
    }
    settings.config.*field = std::chrono::milliseconds(millis);
    return absl::OkStatus();
  };
}

Setter Advertised(std::vector<std::string> Config::*field) {
  return [field](Text value, Settings& settings, Warnings& /*warnings*/) {
    std::vector<Url> urls;
    RETURN_IF_ERROR(ParseValue(value, urls));
    (settings.config.*field).clear();
    for (const Url& url : urls) (settings.config.*field).push_back(url.text);
    return absl::OkStatus();
  };
}

absl::Status SetClusterState(Text value, Settings& settings, Warnings& /*warnings*/) {
  if (value != "new" && value != "existing")
    return absl::InvalidArgumentError("expected new or existing");
  settings.config.join_existing = value == "existing";
  return absl::OkStatus();
}

struct Gate {
  Text name;
  bool is_alpha;
  bool Config::*field;
  const char* why_no_effect;
};

constexpr std::array<Gate, 9> kGates = {{
    {"LeaseCheckpoint", true, &Config::lease_checkpoint, nullptr},
    {"StopGRPCServiceOnDefrag", true, &Config::stop_grpc_service_on_defrag, nullptr},
    {"LeaseCheckpointPersist", true, nullptr, "checkpoints are always stored"},
    {"InitialCorruptCheck", true, nullptr, "this version does not compare hashes between members"},
    {"CompactHashCheck", true, nullptr, "this version does not compare hashes between members"},
    {"SetMemberLocalAddr", true, nullptr, "the kernel chooses the source address of peer links"},
    {"PriorityRequest", true, nullptr, "lease expiry is never refused for load"},
    {"FastLeaseKeepAlive", false, nullptr, "a renewal always waits for a ReadIndex round"},
    {"TxnModeWriteWithSharedBuffer", false, nullptr, "it tunes bbolt"},
}};

absl::Status SetFeatureGates(Text value, Settings& settings, Warnings& warnings) {
  std::vector<std::string> items;
  RETURN_IF_ERROR(ParseValue(value, items));
  std::map<std::string, bool, std::less<>> given;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    const std::string name = item.substr(0, equals);
    if (name != "AllAlpha" && name != "AllBeta" &&
        std::none_of(kGates.begin(), kGates.end(),
                     [&](const Gate& gate) { return gate.name == name; })) {
      return absl::InvalidArgumentError(absl::StrCat("unrecognized feature gate: ", Quote(name)));
    }
    if (equals == std::string::npos || !ParseValue(item.substr(equals + 1), given[name]).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("expected ", name, "=true or ", name, "=false"));
    }
  }
  for (const Gate& gate : kGates) {
    auto found = given.find(gate.name);
    if (found == given.end()) found = given.find(gate.is_alpha ? "AllAlpha" : "AllBeta");
    if (found == given.end()) continue;
    if (gate.field != nullptr) {
      settings.config.*gate.field = found->second;
    } else if (found->second == gate.is_alpha) {
      warnings.push_back(
          absl::StrCat("feature gate ", ToAbsl(gate.name), " does nothing: ", gate.why_no_effect));
    }
  }
  if (given["LeaseCheckpointPersist"] && !settings.config.lease_checkpoint) {
    return absl::InvalidArgumentError("LeaseCheckpointPersist needs LeaseCheckpoint");
  }
  return absl::OkStatus();
}

std::vector<Flag> WorkingFlags() {
  return {
      Plain("name", "default", &Config::name, "This member's name."),
      Plain("data-dir", "", &Config::data_dir, "Where its data lives. Default: <name>.etcd"),
      Plain("wal-dir", "", &Config::wal_dir, "Where its log lives. Default: <data-dir>/member/wal"),
      Plain("listen-client-urls", "http://localhost:2379", &Settings::listen_client_urls,
            "Where to serve clients."),
      Plain("listen-client-http-urls", "", &Settings::listen_client_http_urls,
            "Serve HTTP here, and only gRPC on the client URLs."),
      Plain("listen-metrics-urls", "", &Settings::listen_metrics_urls,
            "Also serve the health routes here."),
      Plain("listen-peer-urls", "http://localhost:2380", &Settings::listen_peer_urls,
            "Where to serve other members."),
      {"advertise-client-urls", "http://localhost:2379", "How clients reach this member.",
       Advertised(&Config::advertise_client_urls)},
      {"initial-advertise-peer-urls", "http://localhost:2380", "How other members reach this one.",
       Advertised(&Config::initial_advertise_peer_urls)},
      Plain("initial-cluster", "", &Config::initial_cluster,
            "Every member, as name=URL,... Read at the first start only. Default: this member "
            "alone."),
      {"initial-cluster-state", "new", "new, or existing to join a running cluster.",
       SetClusterState},
      Plain("initial-cluster-token", "etcd-cluster", &Config::initial_cluster_token,
            "Tells this cluster from others founded with the same URLs."),
      Plain("force-new-cluster", "false", &Config::force_new_cluster,
            "Keep the data, and drop every other member."),
      Plain("strict-reconfig-check", "true", &Config::strict_reconfig_check,
            "Refuse a change of members that would cost the quorum."),
      Plain("max-learners", "1", &Config::max_learners, "How many learners the cluster may have."),
      {"heartbeat-interval", "100", "Milliseconds between a leader's heartbeats.",
       Millis(&Config::heartbeat_interval)},
      {"election-timeout", "1000", "Milliseconds of silence before an election.",
       Millis(&Config::election_timeout)},
      Plain("initial-election-tick-advance", "true", &Config::initial_election_tick_advance,
            "Hold the first election after a start early."),
      Plain("pre-vote", "true", &Config::pre_vote,
            "Ask whether an election can be won before starting one."),
      Plain("disk-stall-timeout", "1s", &Config::disk_stall_timeout,
            "A leader whose disk or applier is stuck this long hands over."),
      Plain("snapshot-count", "10000", &Config::snapshot_count,
            "Applied entries after which the store is flushed and the log cut."),
      Plain("snapshot-catchup-entries", "5000", &Config::snapshot_catchup_entries,
            "Entries kept after a cut, for followers that are behind."),
      Plain("unsafe-no-fsync", "false", &Config::unsafe_no_fsync,
            "Do not sync the log. A power cut then loses acknowledged writes."),
      Plain("quota-backend-bytes", "0", &Config::quota_backend_bytes,
            "Raise NOSPACE at this size. 0 means 2 GiB; a negative number, never."),
      {"auto-compaction-mode", "periodic", "periodic or revision.",
       OneOf(&Settings::auto_compaction_mode, {"periodic", "revision"})},
      Plain("auto-compaction-retention", "0", &Settings::auto_compaction_retention,
            "History to keep: a duration or hours, or revisions. 0 keeps all."),
      Plain("max-txn-ops", "128", &Config::max_txn_ops, "Operations allowed in a transaction."),
      Plain("max-request-bytes", "1572864", &Config::max_request_bytes, "The largest write."),
      Plain("max-concurrent-streams", "4294967295", &Config::max_concurrent_streams,
            "Calls allowed at once on a connection."),
      Plain("grpc-keepalive-min-time", "5s", &Config::grpc_keepalive_min_time,
            "Disconnect a client that pings more often."),
      Plain("grpc-keepalive-interval", "2h", &Config::grpc_keepalive_interval,
            "Ping a connection that is silent this long. 0 never does."),
      Plain("grpc-keepalive-timeout", "20s", &Config::grpc_keepalive_timeout,
            "Close it if that ping gets no answer in this time."),
      Plain("socket-reuse-port", "false", &Settings::socket_reuse_port,
            "Set SO_REUSEPORT on the listening sockets."),
      Plain("watch-progress-notify-interval", "10m", &Config::watch_progress_notify_interval,
            "Time between progress notifications."),
      Plain("enable-grpc-gateway", "true", &Config::enable_grpc_gateway,
            "Serve the API as JSON under /v3/."),
      Plain("cors", "*", &Config::cors, "Origins that browsers may call from."),
      Plain("host-whitelist", "*", &Config::host_whitelist,
            "Host names accepted in HTTP requests."),
      {"feature-gates", "",
       "Name=true,... LeaseCheckpoint and StopGRPCServiceOnDefrag have an effect.",
       SetFeatureGates},
      Plain("frontends", "1", &Settings::frontends,
            "How many bulkhead-api processes serve clients."),
      Plain(
          "daemon-hang-timeout", "5s", &Settings::daemon_hang_timeout,
          "Restart a daemon that is hung this long. Waiting for a disk is no hang. 0 never does."),
      {"log-level", "info", "debug, info, warn, error, panic or fatal.",
       OneOf(&Config::log_level, {"debug", "info", "warn", "error", "panic", "fatal"})},
      {"log-format", "json", "json or console.", OneOf(&Settings::log_format, {"json", "console"})},
      Plain("log-outputs", "default", &Settings::log_outputs,
            "stderr (the default), stdout, or files."),
      Plain("version", "false", &Settings::show_version, "Print the version."),
      Plain("help", "false", &Settings::show_help, "Print this."),
  };
}

// Adds flags that have no setting. A name ending in "?" is a boolean.
void AddUnused(std::vector<Flag>& flags, Flag::Support support, Text why,
               std::initializer_list<Text> names) {
  for (const Text name : names) {
    const bool is_bool = name.ends_with('?');
    flags.push_back({name.substr(0, name.size() - (is_bool ? 1 : 0)), is_bool ? "false" : "", why,
                     nullptr, is_bool, support});
  }
}

std::vector<Flag> AllFlags() {
  using enum Flag::Support;
  std::vector<Flag> flags = WorkingFlags();
  AddUnused(flags, kNoEffect, "it tunes bbolt or Go, which Bulkhead does not use",
            {"backend-batch-interval", "backend-batch-limit", "backend-bbolt-freelist-type",
             "bootstrap-defrag-threshold-megabytes", "memory-mlock?", "enable-pprof?", "logger"});
  AddUnused(flags, kNoEffect, "compaction paces itself",
            {"compaction-batch-limit", "compaction-sleep-interval"});
  AddUnused(flags, kNoEffect, "log segments go as soon as nothing needs them",
            {"max-snapshots", "max-wals"});
  AddUnused(flags, kNoEffect, "peer links are checked by heartbeats",
            {"raft-read-timeout", "raft-write-timeout"});
  AddUnused(flags, kNoEffect, "SO_REUSEADDR is always set", {"socket-reuse-address?"});
  AddUnused(flags, kNoEffect, "there is no v2 store", {"v2-deprecation"});
  AddUnused(
      flags, kNoEffect, "this version lacks the feature",
      {"metrics", "warning-apply-duration", "warning-unary-request-duration", "corrupt-check-time",
       "compact-hash-check-time", "downgrade-check-time", "enable-log-rotation?",
       "log-rotation-config-json", "auth-token", "auth-token-ttl", "bcrypt-cost"});
  AddUnused(flags, kRefused, "this version lacks TLS",
            {"cert-file", "key-file", "trusted-ca-file", "client-cert-auth?", "auto-tls?",
             "peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth?",
             "peer-auto-tls?"});
  AddUnused(flags, kRefused, "this version reads only flags and ETCD_* variables", {"config-file"});
  AddUnused(flags, kRefused, "this version needs --initial-cluster",
            {"discovery-srv", "discovery-token", "discovery-endpoints"});
  return flags;
}

}  // namespace

const std::vector<Flag>& FlagTable() {
  static const std::vector<Flag> flags = AllFlags();
  return flags;
}

}  // namespace bulkhead::supervisor
