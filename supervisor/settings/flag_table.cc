#include "supervisor/settings/flag_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace bulkhead::supervisor {

std::string Flag::Variable() const {
  if (is_command && is_bool) return {};
  return "ETCD_" + absl::StrReplaceAll(absl::AsciiStrToUpper(name), {{"-", "_"}});
}

const std::vector<FlagTopic>& FlagTopics() {
  static const std::vector<FlagTopic> topics = [] {
    std::vector<FlagTopic> all = {
        {"Reading the settings", CommandFlags()},
        {"Member", MemberFlags()},
        {"Cluster", ClusterFlags()},
        {"Discovery", DiscoveryFlags()},
        {"Serving clients", ServingFlags()},
        {"TLS", TlsFlags()},
        {"Authentication", AuthFlags()},
        {"Monitoring", MonitoringFlags()},
        {"Logs", LogFlags()},
        {"Processes", ProcessFlags()},
        {"Priorities", PriorityFlags()},
        {"Feature gates and checks", FeatureFlags()},
        {"Without effect", UnusedFlags()},
    };
    all.push_back({"Renamed", RenamedFlags(all)});
    return all;
  }();
  return topics;
}

const std::vector<Flag>& FlagTable() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const FlagTopic& topic : FlagTopics())
      all.insert(all.end(), topic.flags.begin(), topic.flags.end());
    return all;
  }();
  return flags;
}

const Flag* FindFlag(std::string_view name) {
  const std::vector<Flag>& flags = FlagTable();
  const auto found =
      std::find_if(flags.begin(), flags.end(), [&](const Flag& flag) { return flag.name == name; });
  return found == flags.end() ? nullptr : &*found;
}

}  // namespace bulkhead::supervisor
