#include "daemons/frontend/caller/callers.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "daemons/frontend/caller/credentials.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/auth/secret.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

using Entry = etcdserverpb::InternalRaftRequest;
using ipcpb::Query;

constexpr size_t kCachedTokensMax = 65536;
constexpr Duration kReportPause = std::chrono::milliseconds(250);
constexpr std::string_view kBearer = "Bearer ";

std::string Encode(uint32_t field, std::string_view message) {
  std::string query;
  wire::AppendBytes(query, field, message);
  return query;
}

}  // namespace

Callers::Callers(EventLoop& loop, const Config& config, const MemberState& member,
                 RequestTable& requests, auth::TokenScheme scheme)
    : loop_(loop),
      config_(config),
      member_(member),
      scheme_(std::move(scheme)),
      report_timer_(loop, [this] { ReportUses(); }),
      take_uses_(requests, [this](const Reply& reply) { OnUsesTaken(reply); }),
      report_(requests, [](const Reply& /*reply*/) {}) {}

logpb::Caller Callers::Identify(const net::Call& call) {
  logpb::Caller caller;
  std::optional<std::string_view> token = TokenOf(call);
  if (!token) {
    if (const std::string_view name = CertificateUserOf(call, config_); !name.empty()) {
      caller.set_user(std::string(name));
      caller.set_auth_revision(auth::kAlwaysCurrent);
    }
    return caller;
  }
  if (token->starts_with(kBearer)) token->remove_prefix(kBearer.size());
  if (scheme_.jwt) {
    ReadJwt(*token, call.account(), caller);
  } else if (const auto simple = auth::SimpleToken::Parse(*token); simple && scheme_.simple) {
    caller.set_token_index(simple->index);
    caller.set_token_digest(auth::Digest(simple->secret));
    if (!report_timer_.running()) report_timer_.StartAfter(kReportPause);
  } else {
    caller.set_bad_token(true);
  }
  return caller;
}

void Callers::ReadJwt(std::string_view token, net::Account* account, logpb::Caller& caller) {
  std::string digest = auth::Digest(token);
  auto found = verified_.find(digest);
  if (found == verified_.end()) {
    if (forged_.contains(digest) || HasForgedTooMany(account)) return caller.set_bad_token(true);
    std::optional<auth::Claims> claims = scheme_.jwt->Read(token);
    if (!claims) {
      if (forged_.size() >= kCachedTokensMax) forged_.clear();
      forged_.insert(std::move(digest));
      if (account != nullptr) {
        TimePoint& until = account->State<ConnectionState>().forged_until;
        until = std::max(until, loop_.now()) + kForgeryPeriod;
      }
      return caller.set_bad_token(true);
    }
    if (verified_.size() >= kCachedTokensMax) verified_.clear();
    found = verified_.emplace(std::move(digest), *std::move(claims)).first;
  }
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  if (!found->second.ValidAt(now.count())) return caller.set_bad_token(true);
  caller.set_user(found->second.username);
  caller.set_auth_revision(found->second.revision);
  caller.set_password_digest(found->second.password_digest);
}

bool Callers::HasForgedTooMany(net::Account* account) const {
  return account != nullptr && account->State<ConnectionState>().forged_until >
                                   loop_.now() + kForgeriesBurst * kForgeryPeriod;
}

absl::Status Callers::Ask(Request& request, const net::Call& call, Route route, uint32_t field,
                          std::string_view message) {
  if (!member_.auth_enabled()) return request.Start(route, field, message);
  return Ask(request, call, route, Encode(field, message));
}

absl::Status Callers::Ask(Request& request, const net::Call& call, Route route, std::string query) {
  const logpb::Caller caller = Identify(call);
  // The token was not verified and may be valid, so the client is told to try again.
  if (caller.bad_token() && HasForgedTooMany(call.account())) return Shed();
  auth::AppendCaller(query, caller);
  // Another member may have issued the token a moment ago. A linearizable read waits for that.
  if (route == Route::kLocalQuery && caller.token_index() > member_.store().newest_token)
    route = Route::kLinearRead;
  return request.Start(route, std::move(query));
}

absl::Status Callers::Authorize(Request& request, const net::Call& call,
                                const ipcpb::Authorize& need, Route route) {
  return Ask(request, call, route, Encode(Query::kAuthorizeFieldNumber, need.SerializeAsString()));
}

std::string_view Callers::KnownUser(const logpb::Caller& caller) const {
  const auto found = token_users_.find(caller.token_digest());
  const bool cached = found != token_users_.end() && found->second.first == caller.token_index();
  return cached ? found->second.second : caller.user();
}

std::string Callers::EntryFields(logpb::Caller caller) const {
  caller.clear_password_digest();
  etcdserverpb::RequestHeader header;
  header.set_username(std::string(KnownUser(caller)));
  header.set_auth_revision(caller.token_index() != 0 ? auth::kAlwaysCurrent
                                                     : caller.auth_revision());
  std::string fields;
  if (header.username().empty()) return fields;
  wire::AppendBytes(fields, Entry::kHeaderFieldNumber, header.SerializeAsString());
  wire::AppendBytes(fields, Entry::kCallerFieldNumber, caller.SerializeAsString());
  return fields;
}

void Callers::NameToken(const logpb::Caller& caller, const std::string& user) {
  if (caller.token_index() == 0) return;
  token_users_.erase(caller.token_digest());
  if (user.empty()) return;
  if (token_users_.size() >= kCachedTokensMax) token_users_.clear();
  token_users_.try_emplace(caller.token_digest(), caller.token_index(), user);
}

// A report that is lost can at worst make a client log in again.
void Callers::ReportUses() {
  if (take_uses_.active() || report_.active()) return report_timer_.StartAfter(kReportPause);
  take_uses_.Start(Route::kLocalQuery, Query::kTakeTokenUsesFieldNumber, {}).IgnoreError();
}

void Callers::OnUsesTaken(const Reply& reply) {
  ipcpb::AuthAnswer answer;
  if (!reply.status.ok() || !ParseMessage(reply.bytes, answer) || answer.value().empty()) return;
  report_.Start(Route::kLeaderCall, Query::kTokenUsesFieldNumber, answer.value()).IgnoreError();
  // A read that was still on its way to the applier is in the next report.
  if (!report_timer_.running()) report_timer_.StartAfter(kReportPause);
}

}  // namespace bulkhead::frontend
