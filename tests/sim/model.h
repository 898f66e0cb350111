#pragma once

#include <absl/status/status.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/time.h"

namespace etcdserverpb {
class InternalRaftRequest;
class PutRequest;
class TxnRequest;
}  // namespace etcdserverpb

namespace bulkhead::sim {

// What the committed entries should amount to, worked out without the applier's code. It knows only
// the requests that simulated clients make, and forgets nothing.
class Model {
 public:
  // A deletion has version 0.
  struct Change {
    std::string key;
    std::string value;
    int64_t create_revision = 0;
    int64_t mod_revision = 0;
    int64_t version = 0;
    int64_t lease = 0;
  };

  struct Lease {
    int64_t ttl = 0;
    std::optional<TimePoint> ended;
    bool expired = false;
  };

  struct Outcome {
    absl::Status status;
    int64_t revision = 0;
    bool succeeded = false;  // A transaction's comparison.
  };

  Outcome Apply(const etcdserverpb::InternalRaftRequest& request, TimePoint now);

  int64_t revision() const { return revision_; }
  int64_t compact_revision() const { return compact_revision_; }
  const std::vector<Change>& changes() const { return changes_; }
  // The position in changes() of the first change from `revision` on.
  size_t FirstChangeOf(int64_t revision) const;
  // The keys that exist at `revision`, in order.
  std::vector<const Change*> KeysAt(int64_t revision) const;
  int64_t ModRevisionOf(const std::string& key) const;
  const std::map<int64_t, Lease>& leases() const { return leases_; }

 private:
  const Change* Find(const std::string& key) const;
  bool IsLive(int64_t lease) const;
  void Record(Change change);
  void EndRevision();
  absl::Status Put(const etcdserverpb::PutRequest& request);
  bool Txn(const etcdserverpb::TxnRequest& request);
  absl::Status Compact(int64_t revision);
  absl::Status EndLease(int64_t id, TimePoint now, bool expired);

  int64_t revision_ = 1;
  int64_t compact_revision_ = -1;
  std::vector<Change> changes_;
  std::map<std::string, std::vector<size_t>> changes_by_key_;
  std::map<int64_t, Lease> leases_;
};

}  // namespace bulkhead::sim
