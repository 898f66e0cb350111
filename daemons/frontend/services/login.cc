#include "daemons/frontend/services/login.h"

#include <chrono>

#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"
#include "shared/api/request.h"
#include "shared/auth/password.h"
#include "shared/auth/secret.h"
#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::frontend {
namespace {

// A login starts over only if the user's password was changed during the attempt.
constexpr int kAttemptsMax = 8;

}  // namespace

Login::Login(const MemberState& member, RequestTable& requests, const auth::TokenScheme& scheme,
             PasswordWorkers& workers, net::Call& call)
    : member_(member),
      scheme_(scheme),
      workers_(workers),
      call_(call),
      fetch_(
          requests,
          [this](const Reply& reply) {
            FinishOnError(reply.status.ok() ? CheckPassword(reply.bytes) : reply.status);
          },
          call.account()),
      proposal_(
          requests, [this](const Reply& reply) { OnProposed(reply); }, call.account()) {}

void Login::OnMessage(std::string_view message) {
  etcdserverpb::AuthenticateRequest request;
  if (const absl::Status status = ParseRequest(message, request); !status.ok())
    return call_.Finish(status);
  // Anyone can send this, so keep no more than can matter while it waits.
  request_.set_name(request.name());
  request_.set_password(request.password().substr(0, auth::kPasswordBytesMax));
  FinishOnError(FetchHash());
}

absl::Status Login::FetchHash() {
  ++attempts_;
  return fetch_.Start(Route::kLinearRead, ipcpb::Query::kPasswordOfFieldNumber, request_.name());
}

absl::Status Login::CheckPassword(std::string_view answer) {
  ipcpb::AuthAnswer hash;
  CHECK(ParseMessage(answer, hash));
  return workers_.Start(
      check_, call_.account(),
      [password = request_.password(), hash = hash.value()] {
        return auth::PasswordMatches(password, hash) ? hash : "";
      },
      [this](const std::string& matched_hash) { FinishOnError(Propose(matched_hash)); });
}

absl::Status Login::Propose(const std::string& matched_hash) {
  if (matched_hash.empty()) {
    // The name is safe to log: it belongs to a user, so it is not a password typed in the wrong
    // field.
    log::Warn("refused a login with a wrong password", {{"user", request_.name()}});
    return errors::kAuthFailed;
  }
  if (!scheme_.simple && !scheme_.jwt) return errors::kAuthFailed;
  password_digest_ = auth::PasswordDigest(matched_hash);
  logpb::Login login;
  login.set_user(request_.name());
  login.set_password_hash(matched_hash);
  if (scheme_.simple) {
    secret_ = auth::SimpleToken::NewSecret();
    login.set_token_digest(auth::Digest(secret_));
    if (member_.role().etcd_minor != 0) login.set_secret(secret_);
  }
  return proposal_.Start(Route::kPropose, etcdserverpb::InternalRaftRequest::kLoginFieldNumber,
                         login.SerializeAsString());
}

void Login::OnProposed(const Reply& reply) {
  if (reply.status.ok()) return FinishOnError(Respond(reply.bytes));
  if (reply.cause != Cause::kStaleAuth) return call_.Finish(reply.status);
  // The hash has changed, though perhaps to that of the same password.
  FinishOnError(attempts_ < kAttemptsMax ? FetchHash() : errors::kAuthFailed.status());
}

absl::Status Login::Respond(std::string_view answer) {
  ipcpb::LoggedIn logged_in;
  CHECK(ParseMessage(answer, logged_in));
  etcdserverpb::AuthenticateResponse response;
  *response.mutable_header() = logged_in.header();
  if (scheme_.jwt) {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    const std::chrono::duration<double> expiry =
        std::chrono::duration<double>(now) + scheme_.jwt_ttl;
    const absl::StatusOr<std::string> token =
        scheme_.jwt->Issue(request_.name(), logged_in.auth_revision(),
                           static_cast<int64_t>(expiry.count()), password_digest_);
    RETURN_IF_ERROR(token.status());
    response.set_token(*token);
  } else {
    response.set_token(auth::SimpleToken{secret_, logged_in.index()}.ToString());
  }
  call_.Write({response.SerializeAsString()});
  call_.Finish(absl::OkStatus());
  return absl::OkStatus();
}

void Login::FinishOnError(const absl::Status& status) {
  if (!status.ok()) call_.Finish(status);
}

}  // namespace bulkhead::frontend
