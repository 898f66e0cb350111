#pragma once

#include "proto/etcd/kv.pb.h"
#include "tools/ctl/cli/command.h"

namespace bulkhead::ctl {

// Print an answer in the format that --write-out names.
absl::Status ShowRange(const Globals& globals, const etcdserverpb::RangeResponse& response);
absl::Status ShowTxn(const Globals& globals, const etcdserverpb::TxnResponse& response);

}  // namespace bulkhead::ctl
