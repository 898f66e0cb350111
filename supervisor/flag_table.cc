#include "supervisor/flag_table.h"

namespace bulkhead::supervisor {

const std::vector<FlagTopic>& FlagTopics() {
  static const std::vector<FlagTopic> topics = {
      {"Member", MemberFlags()},
      {"Cluster", ClusterFlags()},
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

}  // namespace bulkhead::supervisor
