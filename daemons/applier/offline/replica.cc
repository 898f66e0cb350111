#include "daemons/applier/offline/replica.h"

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/metrics/operations.h"

namespace bulkhead::applier {
namespace {

using Entry = etcdserverpb::InternalRaftRequest;

// Nothing restarts from a replica, so its memtables can be larger than a member's.
constexpr DatabaseOptions kOptions{.memtable_bytes = 64 << 20, .cache_bytes = 64 << 20};
constexpr int64_t kSliceBytes = 4 << 20;

}  // namespace

Replica::Replica(const disk::Path& dir)
    : dir_(dir),
      directory_(host_, kOptions, dir),
      state_(std::make_unique<StateMachine>(host_, /*sort_bytes_max=*/0)) {}

Replica::~Replica() {
  at_revision_max_.reset();
  if (const auto& database = state_->store().database()) database->AbandonReclaim();
  state_.reset();
  disk::RemoveTree(dir_).IgnoreError();
}

absl::Status Replica::Load(absl::StatusOr<std::shared_ptr<Database>> database) {
  RETURN_IF_ERROR(database.status());
  state_->Load(*std::move(database));
  return state_->version().CheckRunnable();
}

// Each lease of an expiry has a revision of its own, so the one that is wanted may lie inside it.
absl::Status Replica::Apply(const ipc::Entry& entry, std::string_view payload) {
  Entry whole;
  if (entry.kind != ipc::EntryKind::kNormal ||
      OperationOf(payload) != Entry::kLeaseExpiryFieldNumber || !ParseMessage(payload, whole) ||
      whole.lease_expiry().leases_size() <= revision_max_ - progress().revision) {
    return ApplyWhole(entry, payload);
  }
  digest_is_comparable_ = false;
  for (const logpb::LeaseExpiry::Lease& lease : whole.lease_expiry().leases()) {
    Entry part;
    *part.mutable_lease_expiry()->add_leases() = lease;
    if (!stopped()) RETURN_IF_ERROR(ApplyWhole(entry, part.SerializeAsString()));
  }
  return absl::OkStatus();
}

absl::Status Replica::ApplyWhole(const ipc::Entry& entry, std::string_view payload) {
  Store& store = state_->store();
  // Only applying an entry shows whether it makes a revision.
  if (store.revision() == revision_max_) at_revision_max_ = State{store.Pin(), progress()};
  RETURN_IF_ERROR(state_->Begin(entry, payload, /*member_id=*/0, response_));
  for (bool done = false; !done;) {
    Budget budget = Budget::ForEntries(kSliceBytes);
    budget.SpendOnLookup(0);
    done = state_->Continue(budget).has_value();
    uncommitted_ += budget.spent();
  }
  uncommitted_ += std::ssize(payload);
  if (uncommitted_ >= kSliceBytes) {
    uncommitted_ = 0;
    store.Commit();
  }
  return absl::OkStatus();
}

Replica::State Replica::Result() {
  if (stopped() && at_revision_max_) return *at_revision_max_;
  return {state_->store().Pin(), progress()};
}

}  // namespace bulkhead::applier
