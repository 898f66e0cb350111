#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/applier/auth/auth_store.h"
#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/kv.pb.h"
#include "proto/etcd/lease.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "proto/etcd/maintenance.pb.h"

namespace bulkhead::applier {

// Decides what the caller of one entry or query may do, from the replicated state alone. Use it
// only while auth is enabled, and before the entry's first write, because it may scan the store.
class Access {
 public:
  enum class Use : uint8_t { kRead, kWrite };

  // The keys that a caller may use, and the error for any other key.
  struct Permit {
    RangeSet keys;
    absl::Status refusal;
  };

  Access(AuthStore& auth, Store& store) : auth_(auth), store_(store) {}

  // Begins a request, given its encoded RequestHeader and logpb.Caller. Either may be empty. Fails
  // for an invalid token. A request that names no caller passes here as anonymous, and fails the
  // checks that need a user.
  absl::Status Identify(std::string_view header, std::string_view caller);

  const logpb::Caller& caller() const { return caller_; }
  const std::string& user() const { return caller_.user(); }
  // The index of the caller's simple token, or 0.
  uint64_t token() const { return caller_.token_index(); }

  absl::Status CheckIdentity() const;
  absl::Status CheckRoot() const;
  absl::Status CheckKeys(Use use, std::string_view key, std::string_view range_end = {}) const;
  // Costs at most one seek for each range that the caller may use, however many keys there are.
  absl::Status CheckLeaseKeys(Use use, int64_t lease);
  // For a check that continues in the background. Empty if the caller may read every key.
  std::optional<Permit> ReadPermit() const;
  // A read with a JWT is allowed only if the JWT carries the current auth revision.
  absl::Status CheckReadRevision() const;

  absl::Status Check(const etcdserverpb::RangeRequest& request) const;
  absl::Status Check(const etcdserverpb::PutRequest& request);
  absl::Status Check(const etcdserverpb::DeleteRangeRequest& request) const;
  absl::Status Check(const etcdserverpb::TxnRequest& request);
  absl::Status Check(const etcdserverpb::LeaseRevokeRequest& request);
  absl::Status Check(const etcdserverpb::CompactionRequest& request) const;
  absl::Status Check(const etcdserverpb::AlarmRequest& request) const;
  // The other kinds of request touch no key. Either a member proposes them for itself, or its front
  // end has already checked the caller's permission.
  static absl::Status Check(const google::protobuf::MessageLite& /*request*/) {
    return absl::OkStatus();
  }

 private:
  bool is_root() const { return caller_.is_member() || (rights_ != nullptr && rights_->is_root); }
  // Fails if the caller may use no key at all.
  absl::Status CheckRights() const;
  absl::Status CheckRootIfClient() const { return from_client_ ? CheckRoot() : absl::OkStatus(); }

  AuthStore& auth_;
  Store& store_;
  etcdserverpb::RequestHeader header_;
  logpb::Caller caller_;
  bool from_client_ = false;
  const AuthStore::Rights* rights_ = nullptr;
  // The leases whose keys the caller is known to be allowed to write, so that a transaction scans
  // each lease only once.
  absl::flat_hash_set<int64_t> writable_leases_;
};

}  // namespace bulkhead::applier
