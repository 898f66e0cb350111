#include "supervisor/flag_table.h"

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
  AddUnused(flags, kNoEffect, "there is no v2 store", {"v2-deprecation"});
  AddUnused(flags, kNoEffect, "this version lacks the feature",
            {"enable-log-rotation?", "log-rotation-config-json"});
  AddUnused(flags, kRefused, "this version reads only flags and ETCD_* variables", {"config-file"});
  AddUnused(flags, kRefused, "this version needs --initial-cluster",
            {"discovery-srv", "discovery-token", "discovery-endpoints"});
  return flags;
}

}  // namespace bulkhead::supervisor
