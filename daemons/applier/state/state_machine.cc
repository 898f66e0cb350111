#include "daemons/applier/state/state_machine.h"

#include "daemons/applier/auth/auth_entries.h"
#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/txn.h"
#include "shared/api/unforeseeable.h"
#include "shared/api/versions.h"
#include "shared/auth/secret.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using Entry = pb::InternalRaftRequest;
using HeaderKind = StateMachine::Outcome::HeaderKind;

absl::Status Malformed() { return absl::DataLossError("it cannot be parsed"); }

absl::Status UnknownKind(uint64_t kind) {
  return absl::FailedPreconditionError("its kind, " + std::to_string(kind) +
                                       ", is unknown to this release; upgrade this member");
}

// In etcd mode, a request of our own follows one that etcd's members apply in its place.
bool StandsIn(uint64_t kind) {
  return kind == Entry::kAuthStatusFieldNumber || kind == Entry::kAuthenticateFieldNumber;
}

// To guess would be to differ from etcd's members in silence. Our front ends have checked their own
// entries, and no client of theirs may stop every member.
absl::Status Unforeseeable(const std::string& why) {
  return absl::FailedPreconditionError("only etcd knows its effect, because " + why +
                                       "; run `bulkheadctl migration export`, and start etcd");
}

void SetRequester(const logpb::Origin& origin, uint64_t member_id, StateMachine::Outcome& outcome) {
  if (origin.member() != member_id) return;
  outcome.session = origin.session();
  outcome.request = origin.request();
}

}  // namespace

void StateMachine::Load(std::shared_ptr<Database> database) {
  store_.Load(std::move(database));
  leases_.Load();
  cluster_.Load();
  auth_.Load();
  version_.Load();
}

absl::Status StateMachine::Begin(const ipc::Entry& entry, std::string_view payload,
                                 uint64_t member_id, Response& response) {
  response.Clear();
  leases_.BeginEntry();
  entry_ = entry;
  Context& context = context_.emplace(Context{entry.index, member_id, response, {}});
  absl::Status understood;
  if (entry.kind == ipc::EntryKind::kNormal) {
    understood = ApplyNormal(payload, context);
  } else if (entry.kind == ipc::EntryKind::kMembership) {
    understood = ApplyMembership(payload, context);
  } else {
    understood = UnknownKind(static_cast<uint64_t>(entry.kind));
  }
  if (!understood.ok()) {
    return absl::Status(understood.code(), "cannot apply log entry " + std::to_string(entry.index) +
                                               ": " + std::string(understood.message()));
  }
  return absl::OkStatus();
}

std::optional<StateMachine::Outcome> StateMachine::Continue(Budget& budget) {
  Context& context = *context_;
  if (store_.suspended()) store_.Resume();
  if (context.runs_transaction ? !transaction_.Step(budget) : !leases_.Revoke(budget)) {
    store_.Suspend();
    return std::nullopt;
  }
  if (context.runs_transaction) context.outcome.status = transaction_.status();
  FoldEntry(entry_.index, context);
  store_.FinishEntry(entry_.index, entry_.term);
  // Members may hold different hashes of one password, so a stale hash may change only the client's
  // result, not the replicated state. On this error the front end discards the token's secret, so
  // the token can never be used.
  if (context.stale_login) context.outcome.status = errors::kAuthOldRevision;
  return std::move(context.outcome);
}

void StateMachine::FoldEntry(uint64_t index, const Context& context) {
  const Progress& progress = store_.progress();
  RunningDigest& digest = store_.ChangeDigest();
  if (context.starts_digest) {
    digest.start_index = index;
    digest.start_hash = 0;
    // A member that is known to differ must go on differing, whatever the start hash misses.
    if (digest.diverged_at == 0) digest.value = 0;
  }
  digest.Fold({index, static_cast<uint64_t>(context.outcome.status.ok()),
               static_cast<uint64_t>(progress.revision),
               static_cast<uint64_t>(progress.compact_revision), progress.keys, auth_.revision(),
               static_cast<uint64_t>(auth_.enabled())});
}

uint64_t StateMachine::HashAllButKeys() const {
  return HashNumbers(0, {leases_.Hash(), auth_.Hash(), cluster_.HashAlarms()});
}

absl::Status StateMachine::ApplyMembership(std::string_view payload, Context& context) {
  logpb::MembershipChange change;
  if (!ParseMessage(payload, change)) return Malformed();
  SetRequester(change.origin(), context.member_id, context.outcome);
  context.outcome.header = HeaderKind::kNoRevision;
  // In etcd mode each member has only the tokens that it saw issued.
  if (change.kind() == logpb::MembershipChange::LEAVE_ETCD_MODE) auth_.tokens().RevokeAll();
  cluster_.ChangeMembership(change, context.response.bytes());
  context.starts_digest = context.index == 1 && change.kind() == logpb::MembershipChange::FOUND;
  return absl::OkStatus();
}

// We split the InternalRaftRequest ourselves, because parsing it whole allocates its parts afresh.
absl::Status StateMachine::ApplyNormal(std::string_view payload, Context& context) {
  Decoder decoder(payload);
  Decoder::Field request;
  std::string_view header;
  std::string_view caller;
  uint64_t needs_version = 0;
  bool has_origin = false;
  while (!decoder.empty()) {
    const Decoder::Field field = decoder.NextField();
    if (field.number == Entry::kOriginFieldNumber) {
      if (!ParseMessage(field.bytes, origin_)) return Malformed();
      SetRequester(origin_, context.member_id, context.outcome);
      has_origin = true;
    } else if (field.number == Entry::kNeedsClusterVersionFieldNumber) {
      needs_version = field.integer;
    } else if (field.number == Entry::kHeaderFieldNumber) {
      header = field.bytes;
    } else if (field.number == Entry::kCallerFieldNumber) {
      caller = field.bytes;
    } else if (field.number == Entry::kEtcdModeFieldNumber) {
      logpb::EtcdMode mode;
      if (!ParseMessage(field.bytes, mode)) return Malformed();
      context.dialect = Dialect(mode);
    } else if (field.number != Entry::kIDFieldNumber &&
               field.number != Entry::kEtcdRequestFieldNumber &&
               field.number != Entry::kEtcdChangeFieldNumber) {
      if (request.number != 0 && !StandsIn(request.number)) return Malformed();
      request = field;
    }
  }
  if (!decoder.ok()) return Malformed();
  // Only an entry adopted from etcd has a header and no origin: our clients' entries have an
  // origin, and our members' own have no header.
  if (!has_origin && !header.empty() && !context.dialect.is_live()) {
    pb::RequestHeader parsed;
    if (!ParseMessage(header, parsed)) return Malformed();
    // An entry that release 0.1.0 converted names no version, but is of the etcd that we replaced.
    const uint32_t minor = parsed.etcd_minor();
    context.dialect = Dialect(minor != 0 ? minor : store_.progress().etcd_minor);
  }
  if (needs_version != 0) context.outcome.status = version_.Permits(needs_version);
  if (auth_.enabled()) {
    context.outcome.status.Update(access_.Identify(header, caller));
    context.outcome.used_token = access_.token();
  }
  if (!context.outcome.status.ok()) return absl::OkStatus();
  if (context.dialect.is_live())
    return DispatchLive(request.number, request.bytes, has_origin, context);
  return payload.empty() ? absl::OkStatus() : Dispatch(request.number, request.bytes, context);
}

absl::Status StateMachine::ApplyAuth(uint64_t kind, std::string_view body, Context& context) {
  std::string request;
  wire::AppendBytes(request, kind, body);
  Entry entry;
  if (!ParseMessage(request, entry)) return Malformed();
  context.outcome.status =
      ApplyAuthEntry(entry, {context.index, context.dialect}, auth_.enabled() ? &access_ : nullptr,
                     auth_, context.response.bytes());
  if (entry.has_login() && context.outcome.status.ok()) {
    context.outcome.used_token = context.index;
    context.stale_login = *auth_.PasswordOf(entry.login().user()) != entry.login().password_hash();
  }
  return absl::OkStatus();
}

absl::Status StateMachine::ApplyPartlyCheckedTxn(std::string_view body, Context& context) {
  if (!ParseMessage(body, txn_)) return Malformed();
  txn_ = WithoutRanges(std::move(txn_));
  const pb::TxnRequest checked = CheckedPart(txn_);
  absl::Status& status = context.outcome.status;
  if (auth_.enabled()) status = access_.Check(checked);
  if (status.ok()) status = CheckAlarms(HasOp(checked, pb::RequestOp::kRequestPut));
  context.runs_transaction = status.ok();
  if (status.ok()) transaction_.Begin(txn_, /*response=*/nullptr);
  return absl::OkStatus();
}

template <typename Request>
absl::Status StateMachine::Run(std::string_view body, Request&& request, Context& context) {
  if (!ParseMessage(body, request)) return Malformed();
  if (auth_.enabled()) context.outcome.status = access_.Check(request);
  if (context.outcome.status.ok()) context.outcome.status = Execute(request, context);
  return absl::OkStatus();
}

absl::Status StateMachine::RaiseVersion(std::string_view body) {
  logpb::ClusterVersion version;
  if (!ParseMessage(body, version)) return Malformed();
  RETURN_IF_ERROR(ClusterVersion::CheckRunnable(version.level()));
  version_.Raise(version.level());
  return absl::OkStatus();
}

absl::Status StateMachine::Dispatch(uint64_t kind, std::string_view body, Context& context) {
  switch (kind) {
    case Entry::kPutFieldNumber:
      return Run(body, put_, context);
    case Entry::kDeleteRangeFieldNumber:
      return Run(body, delete_, context);
    case Entry::kTxnFieldNumber:
      return context.dialect.checks_whole_txn() ? Run(body, txn_, context)
                                                : ApplyPartlyCheckedTxn(body, context);
    case Entry::kCompactionFieldNumber:
      return Run(body, pb::CompactionRequest(), context);
    case Entry::kLeaseGrantFieldNumber:
      return Run(body, pb::LeaseGrantRequest(), context);
    case Entry::kAdoptedLeaseGrantFieldNumber:
      context.index = 0;
      return Run(body, pb::LeaseGrantRequest(), context);
    case Entry::kLeaseRevokeFieldNumber:
      return Run(body, pb::LeaseRevokeRequest(), context);
    case Entry::kLeaseCheckpointFieldNumber:
      return Run(body, pb::LeaseCheckpointRequest(), context);
    case Entry::kLeaseExpiryFieldNumber:
      return Run(body, logpb::LeaseExpiry(), context);
    case Entry::kAlarmFieldNumber:
      return Run(body, pb::AlarmRequest(), context);
    case Entry::kClusterMemberAttrSetFieldNumber:
      return Run(body, membershippb::ClusterMemberAttrSetRequest(), context);
    case Entry::kClusterVersionFieldNumber:
      return RaiseVersion(body);
    case Entry::kDowngradeInfoSetFieldNumber:
      return Run(body, membershippb::DowngradeInfoSetRequest(), context);
    case Entry::kBarrierFieldNumber:
      return Run(body, logpb::Barrier(), context);
    default:
      return IsAuthEntry(kind) ? ApplyAuth(kind, body, context) : UnknownKind(kind);
  }
}

absl::Status StateMachine::DispatchLive(uint64_t kind, std::string_view body, bool is_ours,
                                        Context& context) {
  switch (kind) {
    case 0:
    case Entry::kRangeFieldNumber:
    case Entry::kClusterVersionSetFieldNumber:
    case Entry::kDowngradeInfoSetFieldNumber:
    case Entry::kDowngradeVersionTestFieldNumber:
      return absl::OkStatus();
    case Entry::kTxnFieldNumber: {
      pb::TxnRequest txn;
      if (!ParseMessage(body, txn) || (is_ours && txn.success().empty())) return Malformed();
      // Ours is inside another, where etcd drops none of its ranges.
      if (is_ours) return Run(txn.success(0).request_txn().SerializeAsString(), txn_, context);
      if (context.dialect.checks_whole_txn()) return Run(body, txn_, context);
      return Run(WithoutRanges(std::move(txn)).SerializeAsString(), txn_, context);
    }
    case Entry::kLeaseGrantFieldNumber: {
      pb::LeaseGrantRequest grant;
      if (!ParseMessage(body, grant)) return Malformed();
      grant.set_ttl(std::max(grant.ttl(), context.dialect.lease_ttl_min()));
      return Dispatch(Entry::kAdoptedLeaseGrantFieldNumber, grant.SerializeAsString(), context);
    }
    case Entry::kAuthenticateFieldNumber: {
      pb::InternalAuthenticateRequest theirs;
      if (!ParseMessage(body, theirs)) return Malformed();
      logpb::Login login;
      login.set_user(theirs.name());
      if (!theirs.simple_token().empty())
        login.set_token_digest(auth::Digest(theirs.simple_token()));
      --context.index;  // etcd's token names the entry before.
      return ApplyAuth(Entry::kLoginFieldNumber, login.SerializeAsString(), context);
    }
    case Entry::kAuthRoleGrantPermissionFieldNumber: {
      pb::AuthRoleGrantPermissionRequest grant;
      if (!ParseMessage(body, grant)) return Malformed();
      if (const auto role = auth_.roles().find(grant.name());
          !is_ours && role != auth_.roles().end() &&
          (!auth_.enabled() || access_.CheckRoot().ok()) &&
          DependsOnEtcdsSorting(role->second.keypermission(), grant.perm()))
        return Unforeseeable("it narrows a permission whose key a large role has twice");
      return ApplyAuth(kind, body, context);
    }
    case Entry::kAlarmFieldNumber: {
      pb::AlarmRequest alarm;
      if (!ParseMessage(body, alarm)) return Malformed();
      if (!is_ours && !context.dialect.allows_both_alarms() &&
          alarm.action() == pb::AlarmRequest::ACTIVATE && alarm.alarm() != pb::NONE &&
          cluster_.HasAlarm(alarm.alarm() == pb::NOSPACE ? pb::CORRUPT : pb::NOSPACE)) {
        return Unforeseeable("it raises a second type of alarm");
      }
      return Dispatch(kind, body, context);
    }
    case Entry::kLoginFieldNumber:
      --context.index;
      return ApplyAuth(kind, body, context);
    default:
      return Dispatch(kind, body, context);
  }
}

absl::Status StateMachine::CheckAlarms(bool needs_space) const {
  if (cluster_.HasAlarm(pb::CORRUPT)) return errors::kCorrupt;
  if (needs_space && cluster_.HasAlarm(pb::NOSPACE)) return errors::kNoSpace;
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::PutRequest& request, Context& context) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/true));
  return kv_.Put(request, context.wanted_response());
}

absl::Status StateMachine::Execute(const pb::DeleteRangeRequest& request, Context& context) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/false));
  transaction_.Begin(request, context.wanted_response());
  context.runs_transaction = true;
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::TxnRequest& request, Context& context) {
  RETURN_IF_ERROR(CheckAlarms(HasOp(request, pb::RequestOp::kRequestPut)));
  meter::transactions.Add();
  transaction_.Begin(request, context.wanted_response());
  context.runs_transaction = true;
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::CompactionRequest& request, Context& context) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/false));
  const int64_t previous = store_.progress().compact_revision;
  if (request.revision() <= previous) return errors::kCompacted;
  if (request.revision() > store_.revision()) return errors::kFutureRevision;
  store_.SetCompactRevision(request.revision());
  context.outcome.compaction = {.previous_revision = previous, .physical = request.physical()};
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::LeaseGrantRequest& request, Context& context) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/true));
  RETURN_IF_ERROR(leases_.Grant(request.id(), request.ttl(), context.index));
  std::string& response = context.response.bytes();
  wire::AppendNumber(response, pb::LeaseGrantResponse::kIDFieldNumber, request.id());
  wire::AppendNumber(response, pb::LeaseGrantResponse::kTTLFieldNumber, request.ttl());
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::LeaseRevokeRequest& request, Context& /*context*/) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/false));
  if (leases_.Find(request.id()) == nullptr) return errors::kLeaseNotFound;
  leases_.BeginRevoking(request.id());
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::LeaseCheckpointRequest& request,
                                   Context& /*context*/) {
  for (const pb::LeaseCheckpoint& checkpoint : request.checkpoints()) {
    leases_.Checkpoint(checkpoint.id(), checkpoint.remaining_ttl(), request.applied_index());
  }
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const logpb::LeaseExpiry& request, Context& /*context*/) {
  RETURN_IF_ERROR(CheckAlarms(/*needs_space=*/false));
  for (const logpb::LeaseExpiry::Lease& expired : request.leases()) {
    const Lease* lease = leases_.Find(expired.id());
    if (lease != nullptr && lease->grant_index == expired.grant_index()) {
      leases_.BeginRevoking(expired.id());
    }
  }
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const pb::AlarmRequest& request, Context& context) {
  RETURN_IF_ERROR(
      cluster_.Alarm(request, /*is_bounded=*/!context.dialect.is_live(), context.response.bytes()));
  store_.ChangeDigest().Fold({cluster_.HashAlarms()});
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const membershippb::ClusterMemberAttrSetRequest& request,
                                   Context& context) {
  store_.SettleRestoredRevision(request.clock_revision());
  cluster_.Publish(request.member_id(), request.member_attributes());
  context.outcome.header = HeaderKind::kNone;
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const membershippb::DowngradeInfoSetRequest& request,
                                   Context& /*context*/) {
  // An adopted log may hold a downgrade to some older etcd, which means nothing here.
  version_.SetDowngrade(request.enabled() && request.ver() == kEtcdDowngradeTarget);
  return absl::OkStatus();
}

absl::Status StateMachine::Execute(const logpb::Barrier& request, Context& context) {
  context.outcome.barrier_token = request.token();
  context.starts_digest = request.digest_scheme() == kDigestScheme;
  context.outcome.header = HeaderKind::kNone;
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
