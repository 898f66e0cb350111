#include "daemons/raft/protocol/etcd_proposals.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <set>

#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/base/status.h"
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

struct Writes {
  void Add(Writes&& more) {
    puts.merge(more.puts);
    deletions.insert(deletions.end(), more.deletions.begin(), more.deletions.end());
  }
  bool PutsInto(const etcdserverpb::DeleteRangeRequest& deletion) const {
    const auto first = puts.lower_bound(deletion.key());
    const std::string& end = deletion.range_end();
    return first != puts.end() &&
           (end.empty() ? *first == deletion.key() : end == std::string(1, 0) || *first < end);
  }

  std::set<std::string_view> puts;
  std::vector<const etcdserverpb::DeleteRangeRequest*> deletions;
};

// Returns false if one run of the transaction could both put and delete a key. etcd's own check,
// which the front end copies, misses some such, and etcd then dies as it applies or compacts them.
bool Collect(const etcdserverpb::TxnRequest& txn, Writes& all) {
  for (const auto* branch : {&txn.success(), &txn.failure()}) {
    std::vector<Writes> steps(branch->size());
    for (int i = 0; i < branch->size(); ++i) {
      const etcdserverpb::RequestOp& op = branch->Get(i);
      if (op.has_request_put()) steps[i].puts.insert(op.request_put().key());
      if (op.has_request_delete_range()) steps[i].deletions.push_back(&op.request_delete_range());
      if (op.has_request_txn() && !Collect(op.request_txn(), steps[i])) return false;
    }
    // Each deletion against the puts before it, and then against those after it.
    for (int pass = 0; pass < 2; ++pass, std::ranges::reverse(steps)) {
      Writes earlier;
      for (const Writes& step : steps) {
        if (std::ranges::any_of(step.deletions,
                                [&](const auto* each) { return earlier.PutsInto(*each); }))
          return false;
        earlier.puts.insert(step.puts.begin(), step.puts.end());
      }
    }
    for (Writes& step : steps) all.Add(std::move(step));
  }
  return true;
}

absl::Status CheckEtcdSurvives(const Entry& entry) {
  constexpr size_t kNameBytesMax = 32768;  // Of a key in its database.
  if (Writes writes; !Collect(entry.txn(), writes)) return errors::kDuplicateKey;
  if (!etcdserverpb::AlarmType_IsValid(entry.alarm().alarm()))
    return NeedsFinish("an alarm of this type");
  if (std::max(entry.auth_role_add().name().size(), entry.auth_user_add().name().size()) >
      kNameBytesMax)
    return NeedsFinish("so long a name");
  return absl::OkStatus();
}

// etcd dies of a URL that Go's parser refuses, and ours accepts more.
bool IsPlainUrl(std::string_view url) {
  const size_t zone =
      url.find('[') != std::string_view::npos ? url.find("%25") : std::string_view::npos;
  for (size_t i = 0; i < url.size(); ++i) {
    if (!absl::ascii_isalnum(url[i]) &&
        std::string_view("._-:/[]").find(url[i]) == std::string_view::npos && i != zone)
      return false;
  }
  return true;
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
  RETURN_IF_ERROR(CheckEtcdSurvives(entry));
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
  if (!std::ranges::all_of(member.peer_urls(), IsPlainUrl)) return errors::kBadMemberUrls.status();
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
