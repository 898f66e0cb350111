#include <utility>

#include "shared/base/check.h"
#include "supervisor/settings/flag_table.h"

namespace bulkhead::supervisor {
namespace {

Flag Renamed(const std::string& suffix, std::string successor, std::string help) {
  Flag flag{.name = "experimental-" + suffix,
            .default_value = "",
            .help = std::move(help),
            .set = nullptr,
            .is_bool = true,
            .support = Flag::Support::kRenamed};
  flag.successor = std::move(successor);
  flag.is_listed = false;
  return flag;
}

}  // namespace

std::vector<Flag> RenamedFlags(const std::vector<FlagTopic>& current) {
  std::vector<Flag> flags;
  const auto add = [&](const std::string& suffix, const std::string& name) {
    const size_t before = flags.size();
    for (const FlagTopic& topic : current) {
      for (const Flag& successor : topic.flags) {
        if (successor.name != name) continue;
        flags.push_back(Renamed(suffix, name, "--" + name));
        flags.back().is_bool = successor.is_bool;
        flags.back().is_duration = successor.is_duration;
      }
    }
    CHECK(flags.size() == before + 1);
  };
  for (const char* name :
       {"backend-bbolt-freelist-type", "bootstrap-defrag-threshold-megabytes",
        "compact-hash-check-time", "compaction-batch-limit", "compaction-sleep-interval",
        "corrupt-check-time", "distributed-tracing-address", "distributed-tracing-instance-id",
        "distributed-tracing-sampling-rate", "distributed-tracing-service-name",
        "downgrade-check-time", "enable-distributed-tracing", "max-learners", "memory-mlock",
        "peer-skip-client-san-verification", "snapshot-catchup-entries", "warning-apply-duration",
        "warning-unary-request-duration", "watch-progress-notify-interval"}) {
    add(name, name);
  }
  add("snapshot-catch-up-entries", "snapshot-catchup-entries");
  for (const auto& [suffix, gate] : std::initializer_list<std::pair<const char*, std::string>>{
           {"compact-hash-check-enabled", "CompactHashCheck"},
           {"enable-lease-checkpoint", "LeaseCheckpoint"},
           {"enable-lease-checkpoint-persist", "LeaseCheckpointPersist"},
           {"initial-corrupt-check", "InitialCorruptCheck"},
           {"set-member-localaddr", "SetMemberLocalAddr"},
           {"stop-grpc-service-on-defrag", "StopGRPCServiceOnDefrag"},
           {"txn-mode-write-with-shared-buffer", "TxnModeWriteWithSharedBuffer"}}) {
    flags.push_back(Renamed(suffix, gate, "the feature gate " + gate));
  }
  return flags;
}

}  // namespace bulkhead::supervisor
