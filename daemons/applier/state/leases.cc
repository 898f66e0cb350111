#include "daemons/applier/state/leases.h"

#include <algorithm>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "shared/api/errors.h"

namespace bulkhead::applier {
namespace {

uint64_t HashOf(int64_t id) { return HashNumbers(0, {static_cast<uint64_t>(id)}); }

}  // namespace

Lease* LeaseTable::Find(int64_t id) {
  const auto found = map_.find(id);
  return found == map_.end() ? nullptr : &found->second;
}

bool LeaseTable::insert(int64_t id, const Lease& lease) {
  const size_t size = map_.size();
  map_.try_emplace(map_.end(), id, lease);  // Ids mostly come in ascending order.
  if (map_.size() == size) return false;
  hash_ += HashOf(id);
  return true;
}

size_t LeaseTable::erase(int64_t id) {
  const size_t erased = map_.erase(id);
  if (erased != 0) hash_ -= HashOf(id);
  return erased;
}

void Leases::Load() {
  revoking_.clear();
  emptied_ = 0;
  next_key_.clear();
  leases_ = {};
  store_.ForEachMeta(MetaKey(MetaTag::kLease), [&](std::string_view key, std::string_view value) {
    Decoder decoder(key);
    const auto id = static_cast<int64_t>(decoder.BigEndian());
    Lease lease;
    return decoder.ok() && lease.Decode(value) && leases_.insert(id, lease);
  });
}

const Lease* Leases::Find(int64_t id) const {
  const auto found = all().find(id);
  return found == all().end() ? nullptr : &found->second;
}

absl::Status Leases::Grant(int64_t id, int64_t ttl, uint64_t index) {
  if (id == 0) return errors::kLeaseNotFound;
  if (ttl > kLeaseTtlMax) return errors::kLeaseTtlTooLarge;
  const Lease lease{.ttl = ttl, .grant_index = index};
  if (!leases_.insert(id, lease)) return errors::kLeaseExists;
  store_.PutMeta(MetaKey(MetaTag::kLease, id), lease.Encode());
  store_.AddLogicalBytes(kLeaseBytes);
  // A grant by etcd's rules has no index, and each member raises its TTL to its own minimum.
  store_.ChangeDigest().Fold(
      {static_cast<uint64_t>(id), static_cast<uint64_t>(index != 0 ? ttl : 0)});
  meter::CountGrant(ttl);
  updates_.push_back({Update::Kind::kGranted, id, lease});
  return absl::OkStatus();
}

void Leases::BeginRevoking(int64_t id) {
  store_.BeginLongEntry();
  if (std::ranges::count(revoking_, id) == 0) revoking_.push_back(id);
}

// The leases themselves go last, so that readers see them for as long as the entry is suspended.
bool Leases::Revoke(Budget& budget) {
  for (; emptied_ < revoking_.size(); ++emptied_) {
    const int64_t id = revoking_[emptied_];
    if (budget.exhausted() || !store_.DeleteLeaseKeys(id, next_key_, budget)) return false;
    next_key_.clear();
    store_.FinishRevision();
    store_.ChangeDigest().Fold({static_cast<uint64_t>(id)});
  }
  for (const int64_t id : revoking_) {
    leases_.erase(id);
    store_.DeleteMeta(MetaKey(MetaTag::kLease, id));
    store_.AddLogicalBytes(-static_cast<int64_t>(kLeaseBytes));
    meter::leases_revoked.Add();
    updates_.push_back({Update::Kind::kRevoked, id, {}});
  }
  revoking_.clear();
  emptied_ = 0;
  return true;
}

void Leases::Checkpoint(int64_t id, int64_t remaining_ttl, uint64_t applied_index) {
  Lease* const found = leases_.Find(id);
  if (found == nullptr) return;
  Lease& lease = *found;
  if (applied_index != 0 && lease.grant_index > applied_index) return;
  lease.remaining_ttl = std::max<int64_t>(std::min(remaining_ttl, lease.ttl), 0);
  store_.PutMeta(MetaKey(MetaTag::kLease, id), lease.Encode());
  updates_.push_back({Update::Kind::kCheckpointed, id, lease});
}

}  // namespace bulkhead::applier
