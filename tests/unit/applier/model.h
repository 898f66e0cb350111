#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/etcd/kv.pb.h"
#include "proto/etcd/maintenance.pb.h"

namespace bulkhead::applier {

// etcd's data model in the plainest terms: one list of changes, which every read replays. Headers
// hold only a revision.
class Model {
 public:
  int64_t revision() const { return revision_; }
  int64_t compact_revision() const { return compact_revision_; }

  absl::StatusOr<etcdserverpb::RangeResponse> Range(
      const etcdserverpb::RangeRequest& request) const;
  absl::StatusOr<etcdserverpb::TxnResponse> Txn(const etcdserverpb::TxnRequest& request);
  absl::Status Grant(int64_t lease);
  absl::Status Revoke(int64_t lease);
  absl::Status Compact(int64_t revision);
  void ForgetHashes() { hashes_.clear(); }

  absl::StatusOr<etcdserverpb::HashKVResponse> HashKv(int64_t revision) const;
  // As text, from `first_revision` on.
  std::vector<std::string> Events(const std::string& key, const std::string& range_end,
                                  int64_t first_revision, bool with_prev_kv) const;
  size_t LogicalBytes() const;

 private:
  struct Change {
    int64_t revision;
    int64_t sub;
    bool is_delete;
    mvccpb::KeyValue kv;
  };
  using State = std::map<std::string, const Change*>;

  State At(int64_t revision) const;
  std::vector<mvccpb::KeyValue> Select(const std::string& key, const std::string& range_end,
                                       int64_t revision) const;
  void Add(bool is_delete, mvccpb::KeyValue kv);
  bool Holds(const etcdserverpb::Compare& compare, int64_t revision) const;
  bool Succeeds(const etcdserverpb::TxnRequest& request, int64_t revision) const;
  absl::Status Check(const etcdserverpb::TxnRequest& request) const;
  etcdserverpb::TxnResponse Run(const etcdserverpb::TxnRequest& request, int64_t before);
  etcdserverpb::PutResponse Put(const etcdserverpb::PutRequest& request);
  etcdserverpb::DeleteRangeResponse Delete(const etcdserverpb::DeleteRangeRequest& request);
  etcdserverpb::HashKVResponse Hash(int64_t revision, bool some_key_exists) const;

  std::vector<Change> changes_;
  int64_t revision_ = 1;
  int64_t next_sub_ = 0;
  int64_t compact_revision_ = -1;
  std::set<int64_t> leases_;
  std::map<int64_t, etcdserverpb::HashKVResponse> hashes_;
};

}  // namespace bulkhead::applier
