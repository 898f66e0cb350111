#include "daemons/raft/member/changes.h"

#include <absl/strings/str_cat.h>

#include "daemons/raft/member/membership_rules.h"
#include "daemons/raft/protocol/etcd_proposals.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::raft {
namespace {

using Change = logpb::MembershipChange;

absl::Status Malformed() { return absl::InvalidArgumentError("malformed membership change"); }

absl::Status NotAllBulkhead(MemberId id) {
  return absl::FailedPreconditionError(
      absl::StrCat("bulkhead: member ", Hex(id), " runs etcd, or is down"));
}

logpb::Origin OriginOf(const Requester& requester) {
  logpb::Origin origin;
  origin.set_member(Raw(requester.member));
  origin.set_session(requester.session);
  origin.set_request(requester.request);
  return origin;
}

absl::StatusOr<logpb::Membership> Check(const Context& context, const ChangeRequest& request,
                                        Index learner_match) {
  const logpb::EtcdMode* const mode = context.etcd_mode();
  return ApplyChange(
      context.log.membership(), request,
      {.strict = context.config.strict_reconfig_check,
       .max_learners = mode != nullptr ? mode->learners_max() : context.config.max_learners,
       .learner_match = learner_match,
       .leader_last = context.log.commit()});
}

absl::StatusOr<logpb::Membership> WithoutEtcdMode(const Context& context, const Leader& leader) {
  if (context.etcd_mode() == nullptr)
    return absl::FailedPreconditionError("bulkhead: no migration is under way");
  for (const auto& [id, progress] : leader.followers()) {
    if (context.network.IsEtcd(id) || !context.network.HasRoom(id) || !leader.IsAlive(progress))
      return NotAllBulkhead(id);
  }
  logpb::Membership result = context.log.membership().proto();
  result.clear_etcd_mode();
  return result;
}

absl::StatusOr<etcd_files::OurEntry> EntryOf(const Context& context,
                                             const std::string& conf_change) {
  if (context.etcd_mode() == nullptr) return Malformed();
  etcdfilepb::Entry entry;
  entry.set_type(etcdfilepb::Entry::CONF_CHANGE);
  entry.set_data(conf_change);
  etcd_files::Members members = etcd_files::Members::From(context.log.membership().proto());
  return etcd_files::FromEtcd(entry, members);
}

}  // namespace

absl::StatusOr<etcd_files::OurEntry> EntryOfChange(const Context& context, const Leader& leader,
                                                   const Requester& requester,
                                                   std::string_view request) {
  ipcpb::Admin admin;
  if (!ParseMessage(request, admin)) return Malformed();
  const ChangeRequest& asked = admin.change_membership();
  if (!asked.etcd_change().empty()) return EntryOf(context, asked.etcd_change());
  const auto target = leader.followers().find(MemberId{asked.member().id()});
  const absl::StatusOr<logpb::Membership> result =
      asked.kind() == Change::LEAVE_ETCD_MODE
          ? WithoutEtcdMode(context, leader)
          : Check(context, asked,
                  target == leader.followers().end() ? Index{0} : target->second.match);
  RETURN_IF_ERROR(result.status());
  absl::StatusOr<std::string> conf_change = "";
  if (result->has_etcd_mode()) conf_change = InEtcdForm(asked, OriginOf(requester));
  RETURN_IF_ERROR(conf_change.status());
  log::Info("proposed a change of membership", {{"kind", Change::Kind_Name(asked.kind())},
                                                {"member-id", log::Hex(asked.member().id())}});
  if (result->has_etcd_mode()) return EntryOf(context, *conf_change);
  Change change;
  *change.mutable_origin() = OriginOf(requester);
  change.set_kind(asked.kind());
  change.set_member_id(asked.member().id());
  *change.mutable_result() = *result;
  return etcd_files::OurEntry{true, change.SerializeAsString()};
}

absl::StatusOr<std::string> ChangeForEtcdLeader(const Context& context, const Requester& requester,
                                                std::string_view request) {
  ipcpb::Admin admin;
  if (!ParseMessage(request, admin)) return Malformed();
  ChangeRequest& asked = *admin.mutable_change_membership();
  if (asked.kind() == Change::LEAVE_ETCD_MODE) return NotAllBulkhead(context.core.leader_id());
  RETURN_IF_ERROR(Check(context, asked, context.log.commit()).status());
  // Only the leader knows whether a learner has caught up, and it has a route for that.
  if (asked.kind() == Change::PROMOTE) return std::string(request);
  const absl::StatusOr<std::string> conf_change = InEtcdForm(asked, OriginOf(requester));
  RETURN_IF_ERROR(conf_change.status());
  asked.set_etcd_change(*conf_change);
  return admin.SerializeAsString();
}

}  // namespace bulkhead::raft
