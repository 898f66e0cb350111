#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> ClusterFlags() {
  constexpr std::chrono::milliseconds kMilli(1);
  return {
      Plain("listen-peer-urls", "http://localhost:2380", &Settings::listen_peer_urls,
            "Where to serve other members."),
      Urls(Plain("initial-advertise-peer-urls", "http://localhost:2380",
                 &Config::initial_advertise_peer_urls, "How other members reach this one.")),
      Plain("initial-cluster", "", &Config::initial_cluster,
            "Every member, as name=URL,... Read at the first start only. Default: this member "
            "alone."),
      Either("new", "existing",
             Plain("initial-cluster-state", "new", &Config::join_existing,
                   "new, or existing to join a running cluster.")),
      Plain("initial-cluster-token", "etcd-cluster", &Config::initial_cluster_token,
            "Tells this cluster from others founded with the same URLs."),
      Plain("force-new-cluster", "false", &Config::force_new_cluster,
            "Keep the data, and drop every other member."),
      Plain("strict-reconfig-check", "true", &Config::strict_reconfig_check,
            "Refuse a change of members that would cost the quorum."),
      ZeroIfNegative(Plain("max-learners", "1", &Config::max_learners,
                           "How many learners the cluster may have.")),
      CountOf(kMilli, "milliseconds",
              Plain("heartbeat-interval", "100", &Config::heartbeat_interval,
                    "Milliseconds between a leader's heartbeats.")),
      CountOf(kMilli, "milliseconds",
              Plain("election-timeout", "1000", &Config::election_timeout,
                    "Milliseconds of silence before an election.")),
      Plain("initial-election-tick-advance", "true", &Config::initial_election_tick_advance,
            "Hold the first election after a start early."),
      Plain("pre-vote", "true", &Config::pre_vote,
            "Ask whether an election can be won before starting one."),
      Plain("disk-stall-timeout", "1s", &Config::disk_stall_timeout,
            "A leader whose disk or applier is stuck this long hands over."),
      Plain("batch-delay-max", "2ms", &Config::batch_delay_max,
            "How long news of a commit may wait, if no client of the follower waits for it."),
  };
}

}  // namespace bulkhead::supervisor
