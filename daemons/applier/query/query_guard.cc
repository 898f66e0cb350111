#include "daemons/applier/query/query_guard.h"

#include "daemons/applier/auth/auth_entries.h"
#include "daemons/applier/store/coding.h"
#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/auth/password.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using ipcpb::Query;
using Use = Access::Use;

absl::Status Malformed() { return absl::InternalError("bulkhead: a query cannot be parsed"); }

template <typename Request>
absl::Status CheckRead(Access& access, std::string_view body, Request&& request) {
  if (!ParseMessage(body, request)) return Malformed();
  RETURN_IF_ERROR(access.Check(request));
  return access.CheckReadRevision();
}

absl::Status CheckRenewal(Access& access, std::string_view body) {
  pb::LeaseKeepAliveRequest request;
  if (!ParseMessage(body, request)) return Malformed();
  RETURN_IF_ERROR(access.CheckIdentity());
  return access.CheckLeaseKeys(Use::kWrite, request.id());
}

absl::Status CheckTimeToLive(Access& access, std::string_view body) {
  pb::LeaseTimeToLiveRequest request;
  if (!ParseMessage(body, request)) return Malformed();
  RETURN_IF_ERROR(access.CheckIdentity());
  return request.keys() ? access.CheckLeaseKeys(Use::kRead, request.id()) : absl::OkStatus();
}

absl::Status CheckAsked(const Access& access, std::string_view body) {
  ipcpb::Authorize request;
  if (!ParseMessage(body, request)) return Malformed();
  switch (request.need()) {
    case ipcpb::Authorize::IDENTITY:
      return access.CheckIdentity();
    case ipcpb::Authorize::READ:
      return access.CheckKeys(Use::kRead, request.key(), request.range_end());
    default:
      return access.CheckRoot();
  }
}

// Calls that touch no key accept a JWT from an earlier auth revision, as in etcd. But not if its
// user has since been deleted or given a new password.
bool HasOutlivedPassword(const AuthStore& store, const logpb::Caller& caller) {
  if (!auth::HasJwt(caller) || caller.auth_revision() >= store.revision()) return false;
  const auto user = store.users().find(caller.user());
  if (user == store.users().end()) return true;
  if (const auto unchanged =
          store.password_ages().IsUnchangedSince(caller.user(), caller.auth_revision())) {
    return !*unchanged;
  }
  // Fall back on the password digest only now, because it can refuse a good token: members may hold
  // different hashes of one password, and a JWT from another issuer has no digest. Such a caller
  // logs in again.
  return caller.password_digest() != auth::PasswordDigest(user->second.password());
}

}  // namespace

absl::Status QueryGuard::Enforce(std::string_view query) {
  Decoder decoder(query);
  const Decoder::Field request = decoder.NextField();
  std::string_view caller;
  while (!decoder.empty()) {
    const Decoder::Field field = decoder.NextField();
    if (field.number == Query::kCallerFieldNumber) caller = field.bytes;
  }
  if (!decoder.ok()) return Malformed();
  Access& access = state_.access();
  RETURN_IF_ERROR(access.Identify({}, caller));
  if (keeper_.IsOverdue(access.token())) return errors::kInvalidAuthToken;
  keeper_.OnUsed(access.token(), /*report=*/true);
  RETURN_IF_ERROR(CheckKind(request.number, request.bytes));
  if (HasOutlivedPassword(state_.auth(), access.caller())) return errors::kAuthOldRevision;
  return absl::OkStatus();
}

absl::Status QueryGuard::CheckKind(uint64_t kind, std::string_view body) {
  Access& access = state_.access();
  switch (kind) {
    case Query::kRangeFieldNumber:
    case Query::kRangeStreamFieldNumber:
      return CheckRead(access, body, range_);
    case Query::kTxnFieldNumber:
      return CheckRead(access, body, pb::TxnRequest());
    case Query::kLeaseKeepAliveFieldNumber:
      return CheckRenewal(access, body);
    case Query::kLeaseTimeToLiveFieldNumber:
      return CheckTimeToLive(access, body);
    case Query::kLeaseLeasesFieldNumber:
      return access.CheckIdentity();  // The job that lists the leases checks their keys.
    case Query::kMemberListFieldNumber:
    case Query::kListAlarmsFieldNumber:
    case Query::kAuthReadFieldNumber:  // AnswerAuthRead checks the rest.
      return access.CheckIdentity();
    case Query::kAuthorizeFieldNumber:
      return CheckAsked(access, body);
    default:
      // A front end sends the other kinds for itself, or after a successful Authorize. It asks for
      // History only within the range of a watcher that was authorized.
      return absl::OkStatus();
  }
}

bool QueryGuard::Answers(uint64_t kind) {
  return kind >= Query::kAuthorizeFieldNumber && kind <= Query::kAuthReadFieldNumber;
}

absl::Status QueryGuard::Answer(uint64_t kind, std::string_view body, std::string& response) {
  const AuthStore& auth = state_.auth();
  const auto answer = [&response](std::string_view value) {
    wire::AppendBytes(response, ipcpb::AuthAnswer::kValueFieldNumber, value);
  };
  if (kind == Query::kAuthorizeFieldNumber) {
    if (auth.enabled()) answer(state_.access().user());
  } else if (kind == Query::kPasswordOfFieldNumber) {
    const absl::StatusOr<std::string> hash = auth.PasswordOf(body);
    RETURN_IF_ERROR(hash.status());
    answer(*hash);
  } else if (kind == Query::kAuthStatusFieldNumber) {
    AppendAuthStatus(auth, response);
  } else if (kind == Query::kAuthReadFieldNumber) {
    pb::InternalRaftRequest request;
    if (!ParseMessage(body, request)) return Malformed();
    return AnswerAuthRead(request, auth.enabled() ? &state_.access() : nullptr, auth, response);
  } else if (kind == Query::kTakeTokenUsesFieldNumber) {
    answer(keeper_.TakeReport().SerializeAsString());
  } else {
    logpb::TokenList report;
    if (!ParseMessage(body, report)) return Malformed();
    keeper_.OnReport(report);
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
