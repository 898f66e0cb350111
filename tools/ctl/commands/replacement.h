#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "proto/etcd/cluster.pb.h"
#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

// What is left empty is filled in from the member that it replaces.
struct Successor {
  std::string name;
  etcdserverpb::MemberAddRequest request{};
};

// Removes a member, and adds a learner in its place. It first checks all that it can, and changes
// nothing unless the other healthy voters are a quorum without it. An error says how far it got.
absl::StatusOr<etcdserverpb::MemberAddResponse> ReplaceMember(const Target& target, uint64_t id,
                                                              Successor& successor);

}  // namespace bulkhead::ctl
