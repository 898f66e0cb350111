#pragma once

#include <absl/status/status.h>

#include <memory>
#include <vector>

#include "daemons/applier/read/range_scan.h"
#include "daemons/applier/read/response.h"
#include "daemons/applier/state/leases.h"
#include "daemons/applier/store/store.h"
#include "proto/etcd/kv.pb.h"

namespace bulkhead::applier {

// The KV service's operations, on requests that a front end has validated. An operation that fails
// changes nothing. A null response means that no client of this member waits for it.
class Kv {
 public:
  Kv(Store& store, const Leases& leases, size_t sort_bytes_max)
      : store_(store), leases_(leases), caches_(sort_bytes_max) {}

  absl::Status Range(const etcdserverpb::RangeRequest& request, Response& response);
  absl::Status Put(const etcdserverpb::PutRequest& request, Response* response);
  void DeleteRange(const etcdserverpb::DeleteRangeRequest& request, Response* response);
  absl::Status Txn(const etcdserverpb::TxnRequest& request, Response* response);

  // Whether a read may ask for `revision`. Zero and below mean the newest.
  absl::Status CheckReadable(int64_t revision) const;
  std::unique_ptr<RangeScan> NewScan(const etcdserverpb::RangeRequest& request);

 private:
  // A transaction takes two passes. Plan evaluates its comparisons and checks its operations
  // against the state before it, and may fail. Run then writes, and cannot fail.
  absl::Status Plan(const etcdserverpb::TxnRequest& request);
  absl::Status PlanOp(const etcdserverpb::RequestOp& op);
  absl::Status CheckPut(const etcdserverpb::PutRequest& request);
  bool Holds(const etcdserverpb::Compare& compare);
  void Run(const etcdserverpb::TxnRequest& request, Response* response);
  void RunOp(const etcdserverpb::RequestOp& op, Response* response);

  void RunRange(const etcdserverpb::RangeRequest& request, Response& response);
  void RunPut(const etcdserverpb::PutRequest& request, Response* response);
  void RunDelete(const etcdserverpb::DeleteRangeRequest& request, Response* response);
  void AddPrevious(KeyRange range, Position at, uint32_t field, Response& response);

  Store& store_;
  const Leases& leases_;
  ScanCaches caches_;
  // Whether each transaction on the chosen path succeeded, in the order in which they begin.
  std::vector<bool> outcomes_;
  size_t next_outcome_ = 0;
  std::string buffer_;
};

}  // namespace bulkhead::applier
