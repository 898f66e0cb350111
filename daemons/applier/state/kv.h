#pragma once

#include <absl/status/status.h>

#include <memory>

#include "daemons/applier/read/range_scan.h"
#include "daemons/applier/read/response.h"
#include "daemons/applier/state/leases.h"
#include "daemons/applier/store/store.h"
#include "proto/etcd/kv.pb.h"

namespace bulkhead::applier {

// The KV service's single operations, on requests that a front end has validated. Each has a check,
// which may fail, and a run, which cannot. A null response means that no client of this member
// waits for it. Transaction puts them together.
class Kv {
 public:
  // A DeleteRange under way.
  struct Deletion {
    const etcdserverpb::DeleteRangeRequest* request = nullptr;
    Position before;
    KeyRange unread;
    int64_t deleted = 0;
  };

  Kv(Store& store, const Leases& leases, size_t sort_bytes_max)
      : store_(store), leases_(leases), caches_(sort_bytes_max) {}

  // A check and a run.
  absl::Status Range(const etcdserverpb::RangeRequest& request, Response& response);
  absl::Status Put(const etcdserverpb::PutRequest& request, Response* response);

  // Whether a read may ask for `revision`. Zero and below mean the newest.
  absl::Status CheckReadable(int64_t revision) const;
  absl::Status CheckRangeInTxn(const etcdserverpb::RangeRequest& request) const;
  absl::Status CheckPut(const etcdserverpb::PutRequest& request);

  void RunRange(const etcdserverpb::RangeRequest& request, Response& response);
  void RunPut(const etcdserverpb::PutRequest& request, Response* response);
  // `request` must outlast the deletion. A range of keys needs a long entry.
  Deletion BeginDelete(const etcdserverpb::DeleteRangeRequest& request) const;
  // Returns false if the budget ran out first.
  bool RunDelete(Deletion& deletion, Response* response, Budget& budget);

  std::unique_ptr<RangeScan> NewScan(const etcdserverpb::RangeRequest& request);

 private:
  void AddPrevious(KeyRange range, Position at, uint32_t field, Response& response);

  Store& store_;
  const Leases& leases_;
  ScanCaches caches_;
};

}  // namespace bulkhead::applier
