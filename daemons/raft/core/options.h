#pragma once

#include "daemons/raft/core/types.h"
#include "shared/base/time.h"

namespace bulkhead::raft {

struct Options {
  MemberId self{};
  Duration heartbeat_interval = std::chrono::milliseconds(100);
  Duration election_timeout = std::chrono::milliseconds(1000);
  bool pre_vote = true;
  // Whether a member that knows no leader starts a pre-vote as soon as it reaches a peer.
  bool eager_start = true;
  // How long a commit index waits for an append to carry it, if no client of the follower waits.
  Duration commit_delay = std::chrono::milliseconds(2);
  // Must differ between runs of a member.
  uint64_t seed = 0;
};

}  // namespace bulkhead::raft
