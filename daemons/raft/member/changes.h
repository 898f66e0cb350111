#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "daemons/raft/member/context.h"
#include "shared/etcd_files/entries.h"

// From a request to change the membership, which is an encoded ipcpb.Admin, to its entry.
namespace bulkhead::raft {

absl::StatusOr<etcd_files::OurEntry> EntryOfChange(const Context& context, const Leader& leader,
                                                   const Requester& requester,
                                                   std::string_view request);
// An etcd leader checks nothing, so this member does. Returns the request to forward.
absl::StatusOr<std::string> ChangeForEtcdLeader(const Context& context, const Requester& requester,
                                                std::string_view request);

}  // namespace bulkhead::raft
