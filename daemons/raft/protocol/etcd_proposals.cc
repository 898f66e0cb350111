#include "daemons/raft/protocol/etcd_proposals.h"

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::raft {
namespace {

using Entry = etcdserverpb::InternalRaftRequest;

// etcd hands a result to whichever of its own requests has the entry's id. Each of those has a time
// in its id, so none has this one.
constexpr uint64_t kRequestId = 1;

absl::Status NeedsFinish(const std::string& what) {
  return absl::FailedPreconditionError("bulkhead: " + what +
                                       " needs `bulkheadctl migration finish` first");
}

bool IsEtcdsToo(const Entry& entry) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  Entry::GetReflection()->ListFields(entry, &fields);
  return std::ranges::count_if(fields, [](const auto* field) {
           return field->number() != Entry::kHeaderFieldNumber &&
                  field->number() < Entry::kOriginFieldNumber;
         }) == 1;
}

std::string Encode(Entry& entry, const logpb::EtcdMode& mode) {
  entry.mutable_header()->set_id(kRequestId);
  *entry.mutable_etcd_mode() = mode;
  return entry.SerializeAsString();
}

std::vector<std::string> Revocations(const logpb::LeaseExpiry& expiry,
                                     const logpb::EtcdMode& mode) {
  std::vector<std::string> entries;
  Entry entry;
  entry.mutable_header()->set_username("root");
  entry.mutable_header()->set_auth_revision(auth::kAlwaysCurrent);
  for (const logpb::LeaseExpiry::Lease& lease : expiry.leases()) {
    entry.mutable_lease_revoke()->set_id(lease.id());
    entries.push_back(Encode(entry, mode));
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> InEtcdForm(std::string_view proposal,
                                                    const logpb::EtcdMode& mode) {
  // A client's own bytes may have a field that we pass over and etcd does not, so it is encoded
  // afresh.
  Entry entry;
  if (!ParseMessage(proposal, entry))
    return absl::InvalidArgumentError("bulkhead: etcd's members could not read this request");
  entry.DiscardUnknownFields();
  if (entry.has_lease_expiry()) return Revocations(entry.lease_expiry(), mode);
  if (entry.has_downgrade_info_set()) return NeedsFinish("a downgrade");
  // etcd knows only the header. The front end has checked the token instead.
  entry.clear_caller();
  if (entry.has_txn()) {
    // Before 3.7, most members drop a transaction's outermost ranges, and so do not fail with them.
    etcdserverpb::TxnRequest outer;
    outer.add_success()->mutable_request_txn()->Swap(entry.mutable_txn());
    entry.mutable_txn()->Swap(&outer);
  } else if (entry.has_login()) {
    entry.mutable_authenticate()->set_name(entry.login().user());
    entry.mutable_authenticate()->set_simple_token(entry.login().secret());
    entry.mutable_login()->clear_secret();
  } else if (entry.has_barrier() || entry.has_token_expiry()) {
    entry.mutable_auth_status();  // It has no effect.
  }
  if (!IsEtcdsToo(entry) || entry.needs_cluster_version() != 0) return NeedsFinish("this request");
  return std::vector{Encode(entry, mode)};
}

absl::StatusOr<std::string> InEtcdForm(const ipcpb::Admin::ChangeMembership& change,
                                       const logpb::Origin& origin) {
  using etcdfilepb::ConfChange;
  using Kind = logpb::MembershipChange;
  const logpb::Member& member = change.member();
  if (member.auto_promote()) return NeedsFinish("--auto-promote");
  ConfChange theirs;
  theirs.set_member_id(member.id());
  theirs.set_origin(origin.SerializeAsString());
  theirs.set_type(change.kind() == Kind::REMOVE   ? ConfChange::REMOVE
                  : change.kind() == Kind::UPDATE ? ConfChange::UPDATE
                  : member.is_learner()           ? ConfChange::ADD_LEARNER
                                                  : ConfChange::ADD);
  if (change.kind() != Kind::REMOVE) {
    theirs.set_member_json(
        etcd_files::Member{.id = member.id(),
                           .peer_urls = {member.peer_urls().begin(), member.peer_urls().end()},
                           .is_learner = member.is_learner(),
                           .is_promote = change.kind() == Kind::PROMOTE}
            .ToJson());
  }
  return theirs.SerializeAsString();
}

}  // namespace bulkhead::raft
