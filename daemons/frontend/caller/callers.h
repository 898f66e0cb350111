#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/status.h>

#include <chrono>
#include <string>
#include <string_view>

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/bulkhead/log.pb.h"
#include "shared/auth/token_scheme.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// Works out who is calling, and adds that to requests. It grants nothing: the applier checks
// permissions against state that is as new as the data, so a stale cache here lets nobody in.
class Callers {
 public:
  // Verifying a JWT's signature blocks the loop for about a millisecond, and anyone can send forged
  // tokens. After a burst of forgeries, a connection gets only one new token verified in each
  // period.
  static constexpr int kForgeriesBurst = 64;
  static constexpr Duration kForgeryPeriod = std::chrono::milliseconds(20);

  Callers(EventLoop& loop, const Config& config, const MemberState& member, RequestTable& requests,
          auth::TokenScheme scheme);

  const auth::TokenScheme& scheme() const { return scheme_; }

  // Tokens expire, so a stream must call this again for each of its requests.
  logpb::Caller Identify(const net::Call& call);

  // Starts `request` with a field of ipcpb.Query, in the name of whoever made `call`.
  absl::Status Ask(Request& request, const net::Call& call, Route route, uint32_t field,
                   std::string_view message);
  // The same for a query that is already encoded, even if auth seems to be off.
  absl::Status Ask(Request& request, const net::Call& call, Route route, std::string query);
  // The same for an Authorize, which is answered with an ipcpb.AuthAnswer.
  absl::Status Authorize(Request& request, const net::Call& call, const ipcpb::Authorize& need,
                         Route route = Route::kLocalQuery);

  // The encoded fields that name the caller in a log entry. Empty if the caller has no known name
  // yet, and the applier must be asked first. That keeps anonymous callers and made-up tokens out
  // of the log.
  std::string EntryFields(logpb::Caller caller) const;
  // Empty if the caller is anonymous, or has a simple token whose user is not cached.
  std::string_view KnownUser(const logpb::Caller& caller) const;
  // Caches the user that the applier found for a simple token. An empty `user` forgets the token.
  void NameToken(const logpb::Caller& caller, const std::string& user);

 private:
  void ReadJwt(std::string_view token, net::Account* account, logpb::Caller& caller);
  bool HasForgedTooMany(net::Account* account) const;
  void ReportUses();
  void OnUsesTaken(const Reply& reply);

  const EventLoop& loop_;
  const Config& config_;
  const MemberState& member_;
  const auth::TokenScheme scheme_;
  // Each cache is emptied when full. The keys are digests, so a lookup's timing reveals no token.
  absl::flat_hash_map<std::string, std::pair<uint64_t, std::string>> token_users_;
  absl::flat_hash_map<std::string, auth::Claims> verified_;
  absl::flat_hash_set<std::string> forged_;

  // The leader expires simple tokens that are not used, so it must be told of their use in reads on
  // this member.
  Timer report_timer_;
  Request take_uses_;
  Request report_;
};

}  // namespace bulkhead::frontend
