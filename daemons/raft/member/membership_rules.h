#pragma once

#include <absl/status/statusor.h>

#include <functional>

#include "daemons/raft/core/membership.h"
#include "proto/bulkhead/ipc.pb.h"

// Which changes of membership etcd allows, and with which errors it refuses the rest.
namespace bulkhead::raft {

using ChangeRequest = ipcpb::Admin::ChangeMembership;

// --strict-reconfig-check, as made by the member that the client asked. `is_connected` means for
// long enough to be relied on; `target_is_reachable` means at all.
absl::Status CheckQuorumSurvives(const Membership& membership, const ChangeRequest& request,
                                 const std::function<bool(MemberId)>& is_connected,
                                 bool target_is_reachable);

struct ChangeRules {
  bool strict = true;
  uint64_t max_learners = 1;
  // For a promotion: how far the learner's log and the leader's go.
  Index learner_match{};
  Index leader_last{};
};

// The leader's checks. Returns the membership after the change.
absl::StatusOr<logpb::Membership> ApplyChange(const Membership& membership,
                                              const ChangeRequest& request,
                                              const ChangeRules& rules);

}  // namespace bulkhead::raft
