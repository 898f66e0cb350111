#include "daemons/raft/etcd/leader_calls.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/base/status.h"
#include "shared/etcd_files/members.h"

namespace bulkhead::raft::etcd {
namespace {

namespace pb = etcdserverpb;
using ipcpb::Query;

constexpr int kOk = 200;
// For a lease, this always means that it has ended.
constexpr int kNotFound = 404;
constexpr int kPreconditionFailed = 412;
constexpr int kServerError = 500;
// A call for a lease's time, and its answer, are this field of another message.
constexpr uint32_t kWrappedField = 1;

std::string Wrap(std::string_view message) {
  std::string wrapped;
  wire::AppendBytes(wrapped, kWrappedField, message);
  return wrapped;
}

std::string_view Unwrap(std::string_view wrapped) {
  wire::Field field;
  return wire::TakeField(wrapped, field) && field.number == kWrappedField ? field.bytes : "";
}

// `gone` is the answer for a lease that has ended.
template <typename Response>
void Ask(Client& leader, std::string_view path, const std::string& body, const Response& gone,
         const Answer& answer) {
  leader.Ask({.method = "POST", .path = std::string(path), .body = body},
             [path, gone, answer](const HttpCall& call) {
               if (!call.is_complete()) return;
               if (call.status() == kNotFound) answer(0, gone.SerializeAsString());
               if (Response response;
                   call.status() == kOk &&
                   ParseMessage(path == kRenewalPath ? call.body() : Unwrap(call.body()), response))
                 answer(0, response.SerializeAsString());
             });
}

std::string PromotedMembers(const std::string& json) {
  pb::MemberPromoteResponse response;
  response.mutable_header();
  for (const nlohmann::json& each :
       nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false)) {
    const etcd_files::Member theirs =
        etcd_files::Member::FromJson(each.dump()).value_or(etcd_files::Member());
    pb::Member& member = *response.add_members();
    member.set_id(theirs.id);
    member.set_name(theirs.name);
    member.set_islearner(theirs.is_learner);
    for (const std::string& url : theirs.peer_urls) member.add_peerurls(url);
    for (const std::string& url : theirs.client_urls) member.add_clienturls(url);
  }
  return response.SerializeAsString();
}

}  // namespace

void AskAboutLease(Client& leader, std::string_view query, const Answer& answer) {
  Query parsed;
  if (!ParseMessage(query, parsed)) return;
  parsed.DiscardUnknownFields();
  if (parsed.has_lease_keep_alive()) {
    pb::LeaseKeepAliveResponse gone;
    gone.set_id(parsed.lease_keep_alive().id());
    Ask(leader, kRenewalPath, parsed.lease_keep_alive().SerializeAsString(), gone, answer);
  } else if (parsed.has_lease_time_to_live()) {
    pb::LeaseTimeToLiveResponse gone;
    gone.set_id(parsed.lease_time_to_live().id());
    gone.set_ttl(-1);
    Ask(leader, kTimeToLivePath, Wrap(parsed.lease_time_to_live().SerializeAsString()), gone,
        answer);
  } else {
    answer(0, "");  // A report of tokens' uses, which etcd does not need.
  }
}

void AskToPromote(Client& leader, uint64_t member, const std::string& token, const Answer& answer) {
  HttpRequest request{.method = "POST", .path = absl::StrCat(ToAbsl(kPromotionPath), member)};
  // With auth off, nobody has looked at the token.
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isprint))
    request.headers.emplace_back("Authorization", token);
  leader.Ask(std::move(request), [answer](const HttpCall& call) {
    if (!call.is_complete()) return;
    if (call.status() == kOk) return answer(0, PromotedMembers(call.body()));
    const std::string text(absl::StripAsciiWhitespace(call.body()));
    const absl::Status error =
        text == errors::kLearnerNotReady.text
            ? errors::kLearnerNotReady.status()
            : absl::FailedPreconditionError(
                  "bulkhead: the leader is etcd, and refuses; ask it yourself: " + text);
    answer(static_cast<uint64_t>(error.code()), ToStd(error.message()));
  });
}

// The member that forwards a call has checked its caller.
std::optional<std::string> LeaseQuery(std::string_view path, std::string_view body) {
  if (pb::LeaseKeepAliveRequest request; path == kRenewalPath && ParseMessage(body, request))
    return auth::OwnQuery(Query::kLeaseKeepAliveFieldNumber, request);
  if (pb::LeaseTimeToLiveRequest request;
      path == kTimeToLivePath && ParseMessage(Unwrap(body), request))
    return auth::OwnQuery(Query::kLeaseTimeToLiveFieldNumber, request);
  return std::nullopt;
}

void RespondAboutLease(net::HttpExchange& exchange, const ForwardedResult& result) {
  pb::LeaseTimeToLiveResponse response;  // It begins as a renewal's does.
  if (result.code != 0 || !ParseMessage(result.payload, response))
    return exchange.Respond(kServerError, kTextType, result.payload);
  const bool is_renewal = exchange.request().path == kRenewalPath;
  if (is_renewal ? response.ttl() == 0 : response.ttl() < 0)
    return exchange.Respond(kNotFound, kTextType, "lease not found\n");
  exchange.Respond(kOk, kProtobufType,
                   is_renewal ? std::string(result.payload) : Wrap(result.payload));
}

// etcd knows these by their text.
void RefusePromotion(net::HttpExchange& exchange, std::string_view error) {
  if (error == errors::kMemberNotFound.text) return exchange.Respond(kNotFound, kTextType, error);
  if (error == errors::kNotLearner.text)
    return exchange.Respond(kPreconditionFailed, kTextType,
                            "membership: can only promote a learner member\n");
  exchange.Respond(error == errors::kLearnerNotReady.text ? kPreconditionFailed : kServerError,
                   kTextType, error);
}

}  // namespace bulkhead::raft::etcd
