#include "daemons/applier/query/queries.h"

#include <algorithm>

#include "daemons/applier/compaction/hash.h"
#include "daemons/applier/query/read_only_txn.h"
#include "daemons/applier/read/disk_usage.h"
#include "daemons/applier/read/history.h"
#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "daemons/applier/transfer/backup.h"
#include "daemons/applier/transfer/store_stream.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/check.h"
#include "shared/base/version.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using ipcpb::Query;

absl::Status Malformed() { return absl::InternalError("bulkhead: a query cannot be parsed"); }

absl::Status UnknownKind(uint64_t kind) {
  return absl::UnimplementedError("bulkhead: the applier cannot answer a query of kind " +
                                  std::to_string(kind));
}

}  // namespace

void Queries::Answer(const Requester& requester, std::string_view query) {
  response_.Clear();
  const meter::QueryTimer timer(query);
  const absl::Status status = Dispatch(requester, query);
  timer.End(status.ok());
  if (!status.ok()) parts_.front_ends.SendError(requester, status);
}

void Queries::AnswerLeaderCall(const ipc::RoutedQuery& from, std::string_view query) {
  const absl::Status status = ServeLeaderCall(from, query);
  if (status.ok()) return;
  const auto code = static_cast<uint64_t>(status.code());
  parts_.raft.Send(ipc::RoutedResult{from.session, from.request, from.caller, code},
                   {ToStd(status.message())});
}

std::optional<int64_t> Queries::RenewedLease(std::string_view query) {
  const Decoder::Field field = Decoder(query).NextField();
  pb::LeaseKeepAliveRequest request;
  if (field.number != Query::kLeaseKeepAliveFieldNumber || !ParseMessage(field.bytes, request))
    return std::nullopt;
  return request.id();
}

bool Queries::AnswerRenewalEarly(const ipc::RoutedQuery& from, std::string_view query) {
  // A refusal might not outlast the entries that wait, so only a success may go ahead of them.
  return parts_.lease_keeper.active() && ServeLeaderCall(from, query).ok();
}

absl::Status Queries::ServeLeaderCall(const ipc::RoutedQuery& from, std::string_view query) {
  if (from.term == ipc::kCheckOnly) {
    RETURN_IF_ERROR(guard_.Check(query));
    parts_.raft.Send(ipc::RoutedResult{from.session, from.request, from.caller, ipc::kCheckOnly},
                     {query});
    return absl::OkStatus();
  }
  // An inactive lease keeper would hold the call, and answer it from a later state than the
  // permission check saw. Drop the call instead; the front end repeats it.
  if (parts_.state.auth().enabled() && !parts_.lease_keeper.active()) return absl::OkStatus();
  RETURN_IF_ERROR(guard_.Check(query));
  if (const Decoder::Field field = Decoder(query).NextField(); QueryGuard::Answers(field.number)) {
    std::string response;
    RETURN_IF_ERROR(guard_.Answer(field.number, field.bytes, response));
    parts_.raft.Send(ipc::RoutedResult{from.session, from.request, from.caller, 0}, {response});
    return absl::OkStatus();
  }
  return ServeLeaseCall(from, query);
}

absl::Status Queries::ServeLeaseCall(const ipc::RoutedQuery& from, std::string_view query) {
  using Kind = LeaseKeeper::Call::Kind;
  const Decoder::Field field = Decoder(query).NextField();
  if (field.number == Query::kLeaseKeepAliveFieldNumber) {
    pb::LeaseKeepAliveRequest request;
    if (!ParseMessage(field.bytes, request)) return Malformed();
    parts_.lease_keeper.OnCall({from, Kind::kKeepAlive, request.id()});
    return absl::OkStatus();
  }
  if (field.number != Query::kLeaseTimeToLiveFieldNumber) return UnknownKind(field.number);
  pb::LeaseTimeToLiveRequest request;
  if (!ParseMessage(field.bytes, request)) return Malformed();
  LeaseKeeper::Call call{from, Kind::kTimeToLive, request.id()};
  if (request.keys()) {
    call.add_keys = [this, from, id = call.id](std::string response) {
      parts_.reads.StartLeaderCall(parts_.raft, from, NewLeaseKeysJob(id, std::move(response)));
    };
  }
  parts_.lease_keeper.OnCall(call);
  return absl::OkStatus();
}

template <typename Request>
absl::Status Queries::Run(const Requester& requester, std::string_view body, Request&& request) {
  return ParseMessage(body, request) ? Serve(requester, request) : Malformed();
}

absl::Status Queries::Dispatch(const Requester& requester, std::string_view query) {
  Decoder decoder(query);
  const Decoder::Field field = decoder.NextField();
  if (!decoder.ok()) return Malformed();
  RETURN_IF_ERROR(guard_.Check(query));
  if (QueryGuard::Answers(field.number)) {
    RETURN_IF_ERROR(guard_.Answer(field.number, field.bytes, response_.bytes()));
    Respond(requester);
    return absl::OkStatus();
  }
  switch (field.number) {
    case Query::kRangeFieldNumber:
      return Run(requester, field.bytes, range_);
    case Query::kTxnFieldNumber:
      return Run(requester, field.bytes, txn_);
    case Query::kHistoryFieldNumber:
      return Run(requester, field.bytes, ipcpb::History());
    case Query::kHashKvFieldNumber:
      return Run(requester, field.bytes, pb::HashKVRequest());
    case Query::kListAlarmsFieldNumber:
      return Run(requester, field.bytes, pb::AlarmRequest());
    case Query::kRangeStreamFieldNumber:
      return RangeStream(requester, field.bytes);
    case Query::kDefragmentFieldNumber:
      return Defragment(requester);
    case Query::kHashFieldNumber:
      parts_.reads.StartQuery(requester, NewHashJob(MakeHeader(), progress().compact_revision));
      return absl::OkStatus();
    case Query::kSnapshotFieldNumber:
      parts_.reads.StartQuery(requester, NewBackupJob(progress()));
      return absl::OkStatus();
    case Query::kReadStoreFieldNumber:
      parts_.reads.StartQuery(requester, NewStoreStreamJob(progress(), MakeHeader()));
      return absl::OkStatus();
    case Query::kPositionFieldNumber:
      wire::AppendBytes(response_.bytes(), operationspb::PositionResponse::kPositionFieldNumber,
                        PositionOf(progress()).SerializeAsString());
      wire::AppendNumber(response_.bytes(), operationspb::PositionResponse::kEtcdMinorFieldNumber,
                         parts_.state.cluster().membership().etcd_mode().minor());
      Respond(requester);
      return absl::OkStatus();
    case Query::kDiskUsageFieldNumber:
      return DiskUsage(requester, field.bytes);
    case Query::kLoadFieldNumber:
      return parts_.load_surveys.Start(requester, field.bytes);
    case Query::kLeaseLeasesFieldNumber:
      return ListLeases(requester);
    case Query::kStatusFieldNumber:
      Status(requester);
      return absl::OkStatus();
    case Query::kMemberListFieldNumber:
      parts_.state.cluster().ListMembers(response_.bytes());
      parts_.front_ends.Respond(requester, parts_.raft.MakeHeader(0), response_.bytes());
      return absl::OkStatus();
    default:
      return UnknownKind(field.number);
  }
}

void Queries::Respond(const Requester& requester) {
  if (response_.has_gaps()) {
    parts_.reads.StartQuery(requester, response_.TakeJob(MakeHeader(), /*took_effect=*/false));
  } else {
    parts_.front_ends.Respond(requester, MakeHeader(), response_.bytes());
  }
}

absl::Status Queries::Serve(const Requester& requester, const pb::RangeRequest& request) {
  RETURN_IF_ERROR(parts_.state.kv().Range(request, response_));
  Respond(requester);
  return absl::OkStatus();
}

absl::Status Queries::Serve(const Requester& requester, const pb::TxnRequest& request) {
  if (!IsReadOnly(request)) return absl::InternalError("bulkhead: a query tried to write");
  meter::transactions.Add();
  Store& store = parts_.state.store();
  Kv& kv = parts_.state.kv();
  Budget budget = Budget::Inline();
  Compares compares(request, store, budget);
  if (!compares.result()) compares.Step(store.Read(), budget);
  const std::optional<bool> succeeded = compares.result();
  if (!succeeded) {
    parts_.reads.StartQuery(
        requester, NewReadOnlyTxnJob(request, std::move(compares), store, kv, MakeHeader()));
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(AnswerBranch(request, *succeeded, store, kv, response_));
  Respond(requester);
  return absl::OkStatus();
}

absl::Status Queries::Serve(const Requester& requester, const ipcpb::History& request) {
  // The page may run to the current revision, and must not overtake the live events before it.
  parts_.front_ends.SendEvents();
  parts_.reads.StartQuery(
      requester, NewHistoryJob(request, parts_.front_ends.FindHistory(requester.session, request)));
  return absl::OkStatus();
}

absl::Status Queries::Serve(const Requester& requester, const pb::HashKVRequest& request) {
  const int64_t revision = request.revision();
  if (const KvHash* hash = parts_.compactor.FindHash(revision)) {
    std::string body;
    hash->AppendTo(body);
    parts_.front_ends.Respond(requester, MakeHeader(), body);
  } else if (parts_.compactor.KeepsHash(revision)) {
    const auto again = [this, requester, request] {
      const absl::Status status = Serve(requester, request);
      if (!status.ok()) parts_.front_ends.SendError(requester, status);
    };
    if (!parts_.compactor.AfterHash(revision, again)) return errors::kTooManyRequests;
  } else {
    RETURN_IF_ERROR(parts_.state.kv().CheckReadable(revision));
    parts_.reads.StartQuery(
        requester, NewHashKvJob(MakeHeader(), revision == 0 ? progress().revision : revision,
                                progress().compact_revision));
  }
  return absl::OkStatus();
}

absl::Status Queries::Serve(const Requester& requester, const pb::AlarmRequest& request) {
  parts_.state.cluster().ListAlarms(request.alarm(), response_.bytes());
  Respond(requester);
  return absl::OkStatus();
}

absl::Status Queries::RangeStream(const Requester& requester, std::string_view body) {
  if (!ParseMessage(body, range_)) return Malformed();
  meter::ranges.Add();
  Kv& kv = parts_.state.kv();
  RETURN_IF_ERROR(kv.CheckReadable(range_.revision()));
  parts_.reads.StartQuery(requester, NewRangeStreamJob(kv.NewScan(range_), MakeHeader(),
                                                       parts_.config.max_request_bytes,
                                                       /*single_message=*/range_.limit() < 0));
  return absl::OkStatus();
}

absl::Status Queries::DiskUsage(const Requester& requester, std::string_view body) {
  operationspb::UsageRequest request;
  if (!ParseMessage(body, request)) return Malformed();
  parts_.reads.StartQuery(requester,
                          NewDiskUsageJob(request, MakeHeader(), progress().compact_revision));
  return absl::OkStatus();
}

absl::Status Queries::Defragment(const Requester& requester) {
  const auto answer = [this, requester] {
    parts_.front_ends.Send(requester, Output::Response({}));
  };
  return parts_.compactor.AfterReclaim(answer) ? absl::OkStatus()
                                               : errors::kTooManyRequests.status();
}

absl::Status Queries::ListLeases(const Requester& requester) {
  StateMachine& state = parts_.state;
  auto job = lease_lister_.NewJob(
      MakeHeader(), state.auth().enabled() ? state.access().ReadPermit() : std::nullopt);
  RETURN_IF_ERROR(job.status());
  parts_.reads.StartQuery(requester, *std::move(job));
  return absl::OkStatus();
}

void Queries::Status(const Requester& requester) {
  const ipc::Role& role = parts_.raft.role;
  const auto size = static_cast<int64_t>(progress().logical_bytes);
  pb::StatusResponse status;
  status.set_version(kEtcdVersion);
  status.set_dbsize(size);
  status.set_dbsizeinuse(size);
  status.set_dbsizequota(parts_.config.quota_backend_bytes);
  status.set_leader(role.leader);
  status.set_raftindex(std::max(role.commit, progress().applied_index));
  status.set_raftterm(role.term);
  status.set_raftappliedindex(progress().applied_index);
  status.set_islearner(role.is_learner != 0);
  const ClusterVersion& version = parts_.state.version();
  status.set_storageversion(EtcdClusterVersion(version.downgraded()));
  status.mutable_downgradeinfo()->set_enabled(version.downgraded());
  status.mutable_downgradeinfo()->set_targetversion(version.downgrade_target());
  if (role.leader == 0) status.add_errors(errors::kNoLeader.text);
  if (parts_.front_ends.diverged()) status.add_errors(errors::kDiverged.text);
  parts_.state.cluster().DescribeAlarms(status);
  CHECK(status.AppendToString(&response_.bytes()));
  Respond(requester);
}

}  // namespace bulkhead::applier
