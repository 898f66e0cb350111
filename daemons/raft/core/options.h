#pragma once

#include "daemons/raft/core/message.h"
#include "shared/base/time.h"

namespace bulkhead::raft {

struct Options {
  Id self = 0;
  Duration heartbeat_interval = std::chrono::milliseconds(100);
  Duration election_timeout = std::chrono::milliseconds(1000);
  bool pre_vote = true;
  // Whether a member that knows no leader polls its peers as soon as it reaches them.
  bool eager_start = true;
  // Must differ between runs of a member.
  uint64_t seed = 0;
};

// The reads that asked for `id`, or for an earlier one, may go ahead once `index` is applied.
struct ReadGrant {
  uint64_t id = 0;
  Index index = 0;
};

}  // namespace bulkhead::raft
