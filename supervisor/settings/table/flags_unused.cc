#include <utility>

#include "supervisor/settings/flag_table.h"

namespace bulkhead::supervisor {
namespace {

using Text = std::string_view;

// Adds flags that have no setting. A name ending in "?" is a boolean.
void AddUnused(std::vector<Flag>& flags, Flag::Support support, Text why,
               std::initializer_list<Text> names) {
  for (const Text name : names) {
    const bool is_bool = name.ends_with('?');
    flags.push_back({std::string(name.substr(0, name.size() - (is_bool ? 1 : 0))),
                     is_bool ? "false" : "", std::string(why), nullptr, is_bool, support});
  }
}

}  // namespace

std::vector<Flag> UnusedFlags() {
  using enum Flag::Support;
  std::vector<Flag> flags;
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
  flags.back().yaml_key = "socket-options.reuse-address";
  AddUnused(flags, kNoEffect, "a failed discovery always stops the member", {"discovery-fallback"});

  const size_t listed = flags.size();
  AddUnused(flags, kNoEffect, "etcd ignores it too",
            {"cluster-active-size?", "cluster-remove-delay?", "cluster-sync-interval?", "config?",
             "force?", "max-result-buffer?", "max-retry-attempts?", "peer-heartbeat-interval?",
             "peer-election-timeout?", "retry-interval?", "snapshot?", "v?", "vv?",
             "test.coverprofile?", "test.outputdir?"});
  AddUnused(flags, kNoEffect, "it is gone from etcd too",
            {"debug?", "discovery-proxy", "enable-v2?", "experimental-enable-v2v3", "log-output",
             "log-package-levels", "proxy-dial-timeout", "proxy-failure-wait", "proxy-read-timeout",
             "proxy-refresh-interval", "proxy-write-timeout"});
  // These have only a key in etcd.
  for (const auto& [name, key] : std::initializer_list<std::pair<Text, Text>>{
           {"client-skip-client-san-verification?",
            "client-transport-security.skip-client-san-verification"},
           {"discovery-max-recv-bytes", "discovery-config.max-recv-bytes"},
           {"discovery-max-request-bytes", "discovery-config.max-request-bytes"},
           {"grpc-additional-server-options", ""}}) {
    AddUnused(flags, kNoEffect, "Bulkhead has no such limit or check", {name});
    flags.back().yaml_key = key;
  }
  AddUnused(flags, kRefused, "the v2 proxy is gone, so it must be off", {"proxy"});
  flags.back().default_value = "off";
  for (size_t i = listed; i < flags.size(); ++i) flags[i].is_listed = false;
  return flags;
}

}  // namespace bulkhead::supervisor
