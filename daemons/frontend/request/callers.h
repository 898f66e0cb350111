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

// Tells the applier who is calling. It decides nothing itself: the applier does, from state that is
// as new as the data, so nothing kept here can be out of date.
class Callers {
 public:
  // A signature takes about a millisecond of the loop to verify, and anyone can make one up. Past
  // a burst of forged tokens, a connection has a new token verified only once in each period.
  static constexpr int kForgeriesBurst = 64;
  static constexpr Duration kForgeryPeriod = std::chrono::milliseconds(20);

  Callers(EventLoop& loop, const Config& config, const MemberState& member, RequestTable& requests,
          auth::TokenScheme scheme);

  const auth::TokenScheme& scheme() const { return scheme_; }

  // Tokens run out, so a stream must ask again for each of its requests.
  logpb::Caller Identify(const net::Call& call);

  // Starts `request` with a field of ipcpb.Query, in the name of whoever made `call`.
  absl::Status Ask(Request& request, const net::Call& call, Route route, uint32_t field,
                   std::string_view message);
  // The same for a query that is already encoded, even if auth seems to be off.
  absl::Status Ask(Request& request, const net::Call& call, Route route, std::string query);
  // The same for an Authorize, which is answered with an ipcpb.AuthAnswer.
  absl::Status Authorize(Request& request, const net::Call& call, const ipcpb::Authorize& need,
                         Route route = Route::kLocalQuery);

  // The fields that make an entry this caller's. Empty if the applier has yet to name the caller:
  // so neither nobody nor a made-up token can write to the log.
  std::string EntryFields(logpb::Caller caller) const;
  // Keeps, or with an empty `user` forgets, the name that the applier gave to a simple token.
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
  // Each is emptied when full. Their keys are digests, so a lookup's timing tells of no token.
  absl::flat_hash_map<std::string, std::pair<uint64_t, std::string>> token_users_;
  absl::flat_hash_map<std::string, auth::Claims> verified_;
  absl::flat_hash_set<std::string> forged_;

  // The leader expires simple tokens, so it must hear of the reads that they make here.
  Timer report_timer_;
  Request take_uses_;
  Request report_;
};

}  // namespace bulkhead::frontend
