#include "daemons/applier/state/leases.h"

#include <algorithm>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "shared/api/errors.h"

namespace bulkhead::applier {

void Leases::Load() {
  leases_.clear();
  store_.ForEachMeta(MetaKey(MetaTag::kLease), [&](std::string_view key, std::string_view value) {
    Decoder id(key);
    return leases_[static_cast<int64_t>(id.BigEndian())].Decode(value) && id.ok();
  });
}

const Lease* Leases::Find(int64_t id) const {
  const auto found = leases_.find(id);
  return found == leases_.end() ? nullptr : &found->second;
}

absl::Status Leases::Grant(int64_t id, int64_t ttl, uint64_t index) {
  if (id == 0) return errors::kLeaseNotFound;
  if (ttl > kLeaseTtlMax) return errors::kLeaseTtlTooLarge;
  const Lease lease{.ttl = ttl, .grant_index = index};
  if (!leases_.try_emplace(id, lease).second) return errors::kLeaseExists;
  store_.PutMeta(MetaKey(MetaTag::kLease, id), lease.Encode());
  store_.AddLogicalBytes(kLeaseBytes);
  store_.ChangeDigest().Fold({static_cast<uint64_t>(id), static_cast<uint64_t>(ttl)});
  meter::CountGrant(ttl);
  updates_.push_back({Update::Kind::kGranted, id, lease});
  return absl::OkStatus();
}

absl::Status Leases::Revoke(int64_t id) {
  if (leases_.erase(id) == 0) return errors::kLeaseNotFound;
  store_.ForEachLeaseKey(id, [&](std::string_view key) { store_.Delete(key); });
  store_.FinishRevision();
  store_.DeleteMeta(MetaKey(MetaTag::kLease, id));
  store_.AddLogicalBytes(-static_cast<int64_t>(kLeaseBytes));
  store_.ChangeDigest().Fold({static_cast<uint64_t>(id)});
  meter::leases_revoked.Add();
  updates_.push_back({Update::Kind::kRevoked, id, {}});
  return absl::OkStatus();
}

void Leases::Checkpoint(int64_t id, int64_t remaining_ttl, uint64_t applied_index) {
  const auto found = leases_.find(id);
  if (found == leases_.end()) return;
  Lease& lease = found->second;
  if (applied_index != 0 && lease.grant_index > applied_index) return;
  lease.remaining_ttl = std::max<int64_t>(std::min(remaining_ttl, lease.ttl), 0);
  store_.PutMeta(MetaKey(MetaTag::kLease, id), lease.Encode());
  updates_.push_back({Update::Kind::kCheckpointed, id, lease});
}

uint64_t Leases::Hash() const {
  uint64_t sum = 0;  // The map has no order.
  for (const auto& [id, lease] : leases_) sum += HashNumbers(0, {static_cast<uint64_t>(id)});
  return sum;
}

}  // namespace bulkhead::applier
