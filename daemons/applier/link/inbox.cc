#include "daemons/applier/link/inbox.h"

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;

size_t BytesOf(const Inbox::Item& item) {
  return sizeof item + item.header.size() + item.payload.size();
}

void AddLeases(const pb::PutRequest& put, Inbox::Effect& effect) {
  if (put.lease() != 0) effect.leases.push_back(put.lease());
}

void AddLeases(const pb::TxnRequest& txn, Inbox::Effect& effect) {
  for (const auto* ops : {&txn.success(), &txn.failure()}) {
    for (const pb::RequestOp& op : *ops) {
      if (op.has_request_put()) AddLeases(op.request_put(), effect);
      if (op.has_request_txn()) AddLeases(op.request_txn(), effect);
    }
  }
}

void AddLeases(const pb::LeaseGrantRequest& grant, Inbox::Effect& effect) {
  effect.leases.push_back(grant.id());
}

void AddLeases(const pb::LeaseRevokeRequest& revoke, Inbox::Effect& effect) {
  effect.leases.push_back(revoke.id());
}

template <typename Request>
void AddLeasesOf(std::string_view bytes, Inbox::Effect& effect) {
  Request request;
  effect.on_every_lease |= !ParseMessage(bytes, request);
  AddLeases(request, effect);
}

void AddField(const wire::Field& field, bool checks_permissions, Inbox::Effect& effect) {
  switch (field.number) {
    case Entry::kLeaseGrantFieldNumber:
      return AddLeasesOf<pb::LeaseGrantRequest>(field.bytes, effect);
    case Entry::kLeaseRevokeFieldNumber:
      return AddLeasesOf<pb::LeaseRevokeRequest>(field.bytes, effect);
    case Entry::kPutFieldNumber:
      if (checks_permissions) AddLeasesOf<pb::PutRequest>(field.bytes, effect);
      return;
    case Entry::kTxnFieldNumber:
      if (checks_permissions) AddLeasesOf<pb::TxnRequest>(field.bytes, effect);
      return;
    // Renewals are served only once earlier leaders' entries are applied. So these two are from our
    // own LeaseKeeper, which allows for renewals that overtake them.
    case Entry::kLeaseExpiryFieldNumber:
    case Entry::kLeaseCheckpointFieldNumber:
    case Entry::kBarrierFieldNumber:
    case Entry::kDeleteRangeFieldNumber:
    case Entry::kCompactionFieldNumber:
    case Entry::kIDFieldNumber:
    case Entry::kOriginFieldNumber:
    case Entry::kHeaderFieldNumber:
    case Entry::kCallerFieldNumber:
      return;
    default:
      effect.on_every_lease = true;
  }
}

}  // namespace

Inbox::Effect Inbox::EffectOf(const ipc::Message& message, bool checks_permissions) {
  Effect effect{.on_every_lease = message.type == ipc::Type::kRole};
  if (message.type != ipc::Type::kEntry) return effect;
  if (message.As<ipc::Entry>().kind != ipc::EntryKind::kNormal) return effect;
  std::string_view rest = message.payload;
  for (wire::Field field; wire::TakeField(rest, field);)
    AddField(field, checks_permissions, effect);
  return effect;
}

void Inbox::Push(const ipc::Message& message, Effect effect) {
  affecting_all_ += effect.on_every_lease ? 1 : 0;
  for (const int64_t lease : effect.leases) ++affecting_[lease];
  items_.push_back(
      {message.type, std::string(message.header), std::string(message.payload), std::move(effect)});
  bytes_ += BytesOf(items_.back());
}

Inbox::Item Inbox::Pop() {
  Item item = std::move(items_.front());
  items_.pop_front();
  bytes_ -= BytesOf(item);
  affecting_all_ -= item.effect.on_every_lease ? 1 : 0;
  for (const int64_t lease : item.effect.leases) {
    if (--affecting_[lease] == 0) affecting_.erase(lease);
  }
  return item;
}

}  // namespace bulkhead::applier
