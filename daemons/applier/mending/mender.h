#pragma once

#include <absl/status/status.h>

#include <optional>

#include "daemons/applier/divergence/digest_keeper.h"
#include "daemons/applier/mending/majority_check.h"
#include "daemons/applier/state/cluster.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// A running applier's part in mending. It has a store that differs from the majority's condemned,
// and it sees a new store through until that matches the majority's.
class Mender {
 public:
  Mender(Host& host, const Config& config, uint64_t session, const RaftLink& raft,
         const StoreDirectory& directory, const Cluster& cluster, const DigestKeeper& digest)
      : host_(host),
        config_(config),
        session_(session),
        raft_(raft),
        directory_(directory),
        cluster_(cluster),
        digest_(digest) {}

  // Before the store is opened: sets a condemned store aside. DATA_LOSS if an earlier process found
  // damage, and the store should be left closed.
  absl::Status Prepare();
  // Whether the store is new, and has yet to catch up with the log.
  bool catching_up() const { return catching_up_; }

  void OnNote(uint64_t from, const notepb::Note& note);
  // Call it at the end of each turn. Returns when to call again.
  TimePoint Tick(TimePoint now, bool caught_up);

 private:
  TimePoint TickDivergence(TimePoint now);
  TimePoint TickRebuild(TimePoint now);
  void CheckSetAside(TimePoint now);

  Host& host_;
  const Config& config_;
  const uint64_t session_;
  const RaftLink& raft_;
  const StoreDirectory& directory_;
  const Cluster& cluster_;
  const DigestKeeper& digest_;

  bool rebuilding_ = false;
  bool catching_up_ = false;
  std::optional<MajorityCheck> check_;
  bool gave_up_ = false;
  TimePoint report_at_ = TimePoint::min();
  TimePoint set_aside_due_ = TimePoint::max();
};

}  // namespace bulkhead::applier
