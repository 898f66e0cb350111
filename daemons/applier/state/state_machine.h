#pragma once

#include <memory>
#include <optional>

#include "daemons/applier/auth/access.h"
#include "daemons/applier/auth/auth_store.h"
#include "daemons/applier/etcd/dialect.h"
#include "daemons/applier/read/response.h"
#include "daemons/applier/state/cluster.h"
#include "daemons/applier/state/cluster_version.h"
#include "daemons/applier/state/kv.h"
#include "daemons/applier/state/leases.h"
#include "daemons/applier/state/transaction.h"
#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/lease.pb.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// All the replicated state, and what each entry does to it. That depends on nothing but the entries
// before it: no flag, clock or background work.
class StateMachine {
 public:
  // What came of an entry.
  struct Outcome {
    // The front end and the request that wait for the result, or zeros if another member proposed
    // the entry.
    uint64_t session = 0;
    uint64_t request = 0;
    // If this is OK, the response is its header and then what Apply appended.
    absl::Status status;
    enum class HeaderKind : uint8_t { kWhole, kNoRevision, kNone } header = HeaderKind::kWhole;

    struct Compaction {
      int64_t previous_revision = 0;
      bool physical = false;
    };
    std::optional<Compaction> compaction;
    uint64_t barrier_token = 0;
    uint64_t used_token = 0;  // The simple token that the entry presented or issued.
  };

  StateMachine(Host& host, size_t sort_bytes_max, int64_t bucket_keys = kBucketKeys)
      : store_(host, bucket_keys),
        leases_(store_),
        cluster_(store_),
        kv_(store_, leases_, sort_bytes_max) {}

  // Rebuilds everything from `database`.
  void Load(std::shared_ptr<Database> database);

  // Starts to apply an entry. Builds a response only if the entry came from `member_id`. Fails,
  // having changed nothing, only if the entry cannot be understood; no later one may then be
  // applied.
  absl::Status Begin(const ipc::Entry& entry, std::string_view payload, uint64_t member_id,
                     Response& response);
  // Call it after Begin, until it returns an outcome. If the budget runs out first, the store is
  // suspended, and all the state reads as it did before the entry. Where an entry is suspended has
  // no effect on what it does.
  std::optional<Outcome> Continue(Budget& budget);

  // For RunningDigest::start_hash.
  uint64_t HashAllButKeys() const;

  Store& store() { return store_; }
  Leases& leases() { return leases_; }
  const Cluster& cluster() const { return cluster_; }
  const ClusterVersion& version() const { return version_; }
  Kv& kv() { return kv_; }
  AuthStore& auth() { return auth_; }
  Access& access() { return access_; }

 private:
  // One entry, while it is applied.
  struct Context {
    Response* wanted_response() { return outcome.session != 0 ? &response : nullptr; }

    uint64_t index;
    uint64_t member_id;
    Response& response;
    Outcome outcome;
    Dialect dialect;
    bool runs_transaction = false;
    bool starts_digest = false;
    // The entry is a login whose password was checked against a hash that the user no longer has.
    // It still takes effect, but its client gets an error.
    bool stale_login = false;
  };

  absl::Status ApplyMembership(std::string_view payload, Context& context);
  absl::Status ApplyNormal(std::string_view payload, Context& context);
  absl::Status ApplyAuth(uint64_t kind, std::string_view body, Context& context);
  absl::Status ApplyPartlyCheckedTxn(std::string_view body, Context& context);
  void FoldEntry(uint64_t index, const Context& context);
  absl::Status RaiseVersion(std::string_view body);
  // For an entry that a running etcd applies too.
  absl::Status DispatchLive(uint64_t kind, std::string_view body, bool is_ours, Context& context);
  absl::Status Dispatch(uint64_t kind, std::string_view body, Context& context);
  // Parses `body` into `request` and gives it to Execute, if its caller may.
  template <typename Request>
  absl::Status Run(std::string_view body, Request&& request, Context& context);
  absl::Status CheckAlarms(bool needs_space) const;

  absl::Status Execute(const etcdserverpb::PutRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::DeleteRangeRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::TxnRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::CompactionRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::LeaseGrantRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::LeaseRevokeRequest& request, Context& context);
  absl::Status Execute(const etcdserverpb::LeaseCheckpointRequest& request, Context& context);
  absl::Status Execute(const logpb::LeaseExpiry& request, Context& context);
  absl::Status Execute(const etcdserverpb::AlarmRequest& request, Context& context);
  absl::Status Execute(const membershippb::ClusterMemberAttrSetRequest& request, Context& context);
  absl::Status Execute(const membershippb::DowngradeInfoSetRequest& request, Context& context);
  static absl::Status Execute(const logpb::Barrier& request, Context& context);

  Store store_;
  Leases leases_;
  Cluster cluster_;
  Kv kv_;
  AuthStore auth_{store_};
  Access access_{auth_, store_};
  ClusterVersion version_{store_};
  Transaction transaction_{store_, kv_};
  ipc::Entry entry_{};
  std::optional<Context> context_;

  // Reused, so that the common entries allocate little or nothing.
  logpb::Origin origin_;
  etcdserverpb::PutRequest put_;
  etcdserverpb::DeleteRangeRequest delete_;
  etcdserverpb::TxnRequest txn_;
};

}  // namespace bulkhead::applier
