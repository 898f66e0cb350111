#include "tests/sim/model.h"

#include <algorithm>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"

namespace bulkhead::sim {

namespace pb = etcdserverpb;

Model::Outcome Model::Apply(const pb::InternalRaftRequest& request, TimePoint now) {
  Outcome outcome;
  if (request.has_put()) outcome.status = Put(request.put());
  if (request.has_txn()) outcome.succeeded = Txn(request.txn());
  if (request.has_compaction()) outcome.status = Compact(request.compaction().revision());
  if (request.has_delete_range()) {
    for (const auto& [key, positions] : changes_by_key_) {
      const pb::DeleteRangeRequest& range = request.delete_range();
      if (key >= range.key() && key < range.range_end() && Find(key) != nullptr) Record({key});
    }
  }
  if (request.has_lease_grant())
    leases_[request.lease_grant().id()] = {request.lease_grant().ttl()};
  if (request.has_lease_revoke()) {
    outcome.status = EndLease(request.lease_revoke().id(), now, /*expired=*/false);
  }
  for (const auto& lease : request.lease_expiry().leases()) {
    EndLease(lease.id(), now, /*expired=*/true).IgnoreError();
  }
  EndRevision();
  outcome.revision = revision_;
  return outcome;
}

absl::Status Model::Put(const pb::PutRequest& request) {
  if (request.lease() != 0 && !IsLive(request.lease())) return errors::kLeaseNotFound;
  const Change* old = Find(request.key());
  Record({.key = request.key(),
          .value = request.value(),
          .create_revision = old != nullptr ? old->create_revision : revision_ + 1,
          .version = old != nullptr ? old->version + 1 : 1,
          .lease = request.lease()});
  return absl::OkStatus();
}

bool Model::Txn(const pb::TxnRequest& request) {
  if (ModRevisionOf(request.compare(0).key()) != request.compare(0).mod_revision()) return false;
  for (const pb::RequestOp& op : request.success()) Put(op.request_put()).IgnoreError();
  return true;
}

absl::Status Model::Compact(int64_t revision) {
  if (revision <= compact_revision_) return errors::kCompacted;
  if (revision > revision_) return errors::kFutureRevision;
  compact_revision_ = revision;
  return absl::OkStatus();
}

absl::Status Model::EndLease(int64_t id, TimePoint now, bool expired) {
  if (!IsLive(id)) return errors::kLeaseNotFound;
  leases_[id].ended = now;
  leases_[id].expired = expired;
  for (const auto& [key, positions] : changes_by_key_) {
    const Change* change = Find(key);
    if (change != nullptr && change->lease == id) Record({key});
  }
  EndRevision();
  return absl::OkStatus();
}

void Model::Record(Change change) {
  change.mod_revision = revision_ + 1;
  changes_by_key_[change.key].push_back(changes_.size());
  changes_.push_back(std::move(change));
}

void Model::EndRevision() {
  if (!changes_.empty()) revision_ = changes_.back().mod_revision;
}

bool Model::IsLive(int64_t lease) const {
  const auto found = leases_.find(lease);
  return found != leases_.end() && !found->second.ended;
}

const Model::Change* Model::Find(const std::string& key) const {
  const auto found = changes_by_key_.find(key);
  if (found == changes_by_key_.end()) return nullptr;
  const Change& change = changes_[found->second.back()];
  return change.version == 0 ? nullptr : &change;
}

int64_t Model::ModRevisionOf(const std::string& key) const {
  const Change* change = Find(key);
  return change == nullptr ? 0 : change->mod_revision;
}

size_t Model::FirstChangeOf(int64_t revision) const {
  return std::partition_point(
             changes_.begin(), changes_.end(),
             [&](const Change& change) { return change.mod_revision < revision; }) -
         changes_.begin();
}

std::vector<const Model::Change*> Model::KeysAt(int64_t revision) const {
  const size_t end = FirstChangeOf(revision + 1);
  std::vector<const Change*> keys;
  for (const auto& [key, positions] : changes_by_key_) {
    const auto after = std::lower_bound(positions.begin(), positions.end(), end);
    if (after != positions.begin() && changes_[after[-1]].version != 0) {
      keys.push_back(&changes_[after[-1]]);
    }
  }
  return keys;
}

}  // namespace bulkhead::sim
