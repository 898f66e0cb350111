#include "tests/sim/workload.h"

#include "proto/etcd/log_entry.pb.h"

namespace bulkhead::sim {
namespace {

namespace pb = etcdserverpb;

constexpr uint64_t kKeys = 5;

}  // namespace

void Workload::Issue(Machine& machine) {
  const uint64_t kind = simulator_.Below(20);
  if (kind < 9) return Write(machine);
  if (kind < 12) return UseLease(machine);
  if (kind < 14) return Watch(machine);
  machine.Read(/*linearizable=*/kind < 18, simulator_.Chance(0.15) ? RecentRevision() : 0);
}

void Workload::Write(Machine& machine) {
  pb::InternalRaftRequest request;
  const uint64_t kind = simulator_.Below(10);
  if (kind < 5) {
    pb::PutRequest& put = *request.mutable_put();
    put.set_key(AnyKey());
    put.set_value(NewValue());
    if (large_values_left_ > 0) {
      // Under keys of their own, where nothing replaces them.
      put.set_key("z" + std::to_string(--large_values_left_));
      put.mutable_value()->resize(kLargeValueBytes);
    } else if (simulator_.Chance(0.3)) {
      put.set_lease(RecentLease());
    }
  } else if (kind < 8) {
    pb::Compare& compare = *request.mutable_txn()->add_compare();
    compare.set_key(AnyKey());
    compare.set_target(pb::Compare::MOD);
    compare.set_mod_revision(model_.ModRevisionOf(compare.key()));
    for (const std::string& key : {compare.key(), std::string("last swap")}) {
      pb::PutRequest& put = *request.mutable_txn()->add_success()->mutable_request_put();
      put.set_key(key);
      put.set_value(NewValue());
    }
  } else if (kind == 8) {
    request.mutable_delete_range()->set_key(AnyKey());
    request.mutable_delete_range()->set_range_end(AnyKey() + "~");
  } else {
    request.mutable_compaction()->set_revision(RecentRevision());
    request.mutable_compaction()->set_physical(simulator_.Chance(0.3));
  }
  machine.Write(request);
}

void Workload::UseLease(Machine& machine) {
  pb::InternalRaftRequest request;
  const int64_t lease = RecentLease();
  const uint64_t kind = simulator_.Below(10);
  if (lease == 0 || kind < 3) {
    request.mutable_lease_grant()->set_ttl(simulator_.Pick({1, 1, 3}));
  } else if (kind == 3) {
    request.mutable_lease_revoke()->set_id(lease);
  } else {
    machine.Renew(lease);
    return;
  }
  machine.Write(request);
}

void Workload::Watch(Machine& machine) {
  const uint64_t kind = simulator_.Below(6);
  if (kind == 0) machine.RewindSubscriber(std::min(RecentRevision(), model_.revision()));
  machine.SetSubscriberReading(kind != 1);
  if (kind > 1) machine.AskForProgress();
}

std::string Workload::AnyKey() { return {static_cast<char>('a' + simulator_.Below(kKeys))}; }

std::string Workload::NewValue() { return std::to_string(++values_); }

int64_t Workload::RecentRevision() {
  return std::max<int64_t>(1, model_.revision() + 1 - static_cast<int64_t>(simulator_.Below(10)));
}

int64_t Workload::RecentLease() {
  if (model_.leases().empty()) return 0;
  const uint64_t age = simulator_.Below(std::min<size_t>(model_.leases().size(), 2));
  return std::next(model_.leases().rbegin(), static_cast<int>(age))->first;
}

}  // namespace bulkhead::sim
