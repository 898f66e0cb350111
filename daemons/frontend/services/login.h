#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "daemons/frontend/backend/requests.h"
#include "daemons/frontend/services/password_workers.h"
#include "proto/etcd/auth.pb.h"
#include "shared/auth/token_scheme.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// One Authenticate call. It reads the user's hash, checks the password against it on a worker, and
// then logs an entry that issues the token only if that is still the user's hash.
class Login : public net::CallHandler {
 public:
  Login(const MemberState& member, RequestTable& requests, const auth::TokenScheme& scheme,
        PasswordWorkers& workers, net::Call& call);

  void OnMessage(std::string_view message) override;

 private:
  absl::Status FetchHash();
  absl::Status CheckPassword(std::string_view answer);
  absl::Status Propose(const std::string& matched_hash);
  absl::Status Respond(std::string_view answer);
  void OnProposed(const Reply& reply);
  void FinishOnError(const absl::Status& status);

  const MemberState& member_;
  const auth::TokenScheme& scheme_;
  PasswordWorkers& workers_;
  net::Call& call_;
  etcdserverpb::AuthenticateRequest request_;
  std::string password_digest_;
  std::string secret_;
  int attempts_ = 0;
  Request fetch_;
  PasswordWorkers::Ticket check_;
  Request proposal_;
};

}  // namespace bulkhead::frontend
