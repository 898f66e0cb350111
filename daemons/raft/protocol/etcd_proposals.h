#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "proto/bulkhead/ipc.pb.h"

// This member's own proposals in etcd mode. An entry that etcd cannot read kills every etcd member,
// and again at each restart, so nothing else may reach the log.
namespace bulkhead::raft {

// The entries that give a proposal the same effect on etcd's members as on ours.
absl::StatusOr<std::vector<std::string>> InEtcdForm(std::string_view proposal,
                                                    const logpb::EtcdMode& mode);
// An encoded ConfChange.
absl::StatusOr<std::string> InEtcdForm(const ipcpb::Admin::ChangeMembership& change,
                                       const logpb::Origin& origin);

}  // namespace bulkhead::raft
