#include "daemons/frontend/request/unary.h"

#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/request/local_call.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/unforeseeable.h"
#include "shared/auth/caller.h"
#include "shared/base/wire.h"
#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

using Entry = etcdserverpb::InternalRaftRequest;

// A deliberately bad token, with which an entry is refused exactly if auth is on when it is
// applied. So the call is checked in log order, without a further round trip, even if this member
// lags.
const std::string& OnlyWithoutAuth() {
  static const std::string field = [] {
    Entry entry;
    entry.mutable_caller()->set_bad_token(true);
    return entry.SerializeAsString();
  }();
  return field;
}

}  // namespace

Unary::Unary(const CallContext& context, net::Call& call, const Step& first)
    : context_(context),
      call_(call),
      first_(first),
      request_(
          context.requests, [this](const Reply& reply) { OnReply(reply); }, call.account()) {}

absl::Status Unary::Ask(Route route, uint32_t field, std::string_view message) {
  const bool is_query =
      route == Route::kLinearRead || route == Route::kLocalQuery || route == Route::kLeaderCall;
  if (!is_query) return request_.Start(route, field, message);
  if (!context_.member.auth_enabled()) return AskAnonymously(route, field, message);
  return context_.callers.Ask(request_, call_, route, field, message);
}

absl::Status Unary::Propose(uint32_t field, std::string_view message) {
  // The limit applies to the entry that etcd would make, whose header has a request id that begins
  // with the low 16 bits of the member id.
  const uint64_t etcd_request_id = context_.member.role().member_id << 48 | uint64_t{1} << 47;
  const size_t header_size =
      wire::BytesSize(Entry::kHeaderFieldNumber, 1 + wire::VarintSize(etcd_request_id));
  if (header_size + wire::BytesSize(field, message.size()) > context_.config.max_request_bytes) {
    return net::Refusal("message", errors::kRequestTooLarge);
  }
  if (!context_.member.auth_enabled() && !needs_user_)
    return AskAnonymously(Route::kPropose, field, message);
  std::string entry;
  wire::AppendBytes(entry, field, message);
  if (context_.member.auth_enabled() || context_.member.role().etcd_minor != 0)
    return ProposeAsCaller(std::move(entry));
  anonymous_ = true;
  return Ask(Route::kPropose, entry + OnlyWithoutAuth());
}

void Unary::ReportIfInDoubt() {
  if (const LocalCall* local = LocalCall::From(call_))
    request_.set_in_doubt_handler(local->in_doubt_handler());
}

absl::Status Unary::AskAnonymously(Route route, uint32_t field, std::string_view message) {
  anonymous_ = true;
  return request_.Start(route, field, message);
}

absl::Status Unary::ProposeAsCaller(std::string entry) {
  Callers& callers = context_.callers;
  const logpb::Caller caller = callers.Identify(call_);
  // Applying such an entry does not check whether the password has changed since the JWT was
  // issued, so the applier is asked first. In etcd mode, applying it checks no token at all.
  const bool must_ask =
      (needs_user_ && auth::HasJwt(caller)) || context_.member.role().etcd_minor != 0;
  if (const std::string fields = callers.EntryFields(caller); !fields.empty() && !must_ask) {
    entry += fields;
    return Ask(Route::kPropose, std::move(entry));
  }
  const auto kept = std::make_shared<RequestCharge>(call_.account());
  RETURN_IF_ERROR(kept->Set(entry.size()));
  return AfterIdentifying(
      [&callers, caller, kept, entry = std::move(entry), next = std::exchange(next_, nullptr)](
          Unary& self, std::string_view bytes) {
        ipcpb::AuthAnswer answer;
        RETURN_IF_ERROR(ParseRequest(bytes, answer));
        callers.NameToken(caller, answer.value());
        self.Then(next);
        return self.Ask(Route::kPropose, entry + callers.EntryFields(caller));
      });
}

absl::Status Unary::AfterIdentifying(Step next) {
  Then(std::move(next));
  ipcpb::Authorize need;
  need.set_need(ipcpb::Authorize::IDENTITY);
  // Linearizable, because auth may just have been turned off through another member.
  return context_.callers.Authorize(request_, call_, need, Route::kLinearRead);
}

absl::Status Unary::Respond(const google::protobuf::MessageLite& response) {
  call_.Write({response.SerializeAsString()});
  call_.Finish(absl::OkStatus());
  return absl::OkStatus();
}

bool Unary::FitsQuota(uint64_t cost) const {
  const int64_t quota = context_.config.quota_backend_bytes;
  return cost == 0 || quota < 0 ||
         context_.member.store().db_size + cost < static_cast<uint64_t>(quota);
}

absl::Status Unary::RefuseForSpace() {
  // The alarm stops everyone's writes, so an unauthenticated caller must not be able to raise it.
  return AfterIdentifying(
      [](Unary& self, std::string_view /*answer*/) { return self.RaiseNoSpace(); });
}

absl::Status Unary::RaiseNoSpace() {
  if (context_.member.store().corrupt_alarm != 0 &&
      !AllowsBothAlarms(context_.member.role().etcd_minor))
    return errors::kNoSpace;
  etcdserverpb::AlarmRequest alarm;
  alarm.set_action(etcdserverpb::AlarmRequest::ACTIVATE);
  alarm.set_memberid(context_.member.role().member_id);
  alarm.set_alarm(etcdserverpb::NOSPACE);
  Then([](Unary& /*unary*/, std::string_view /*bytes*/) { return errors::kNoSpace.status(); });
  return Ask(Route::kPropose, Entry::kAlarmFieldNumber, alarm.SerializeAsString());
}

void Unary::Run(const Step& step, std::string_view bytes) {
  if (const absl::Status status = step(*this, bytes); !status.ok()) call_.Finish(status);
}

void Unary::OnFailure(const Reply& reply) {
  const Cause if_auth_is_on = needs_user_ ? Cause::kInvalidToken : Cause::kNoUser;
  if (!std::exchange(anonymous_, false) || reply.cause != if_auth_is_on) {
    if (reply.cause == Cause::kInvalidToken)
      context_.callers.NameToken(context_.callers.Identify(call_), {});
    return call_.Finish(reply.status);
  }
  // Auth was enabled before the request reached the applier, which refused it without effect. So it
  // is safe to send it again, this time with its caller.
  std::string envelope = request_.TakeEnvelope();
  if (needs_user_) envelope.resize(envelope.size() - OnlyWithoutAuth().size());
  const absl::Status started =
      request_.route() == Route::kPropose
          ? ProposeAsCaller(std::move(envelope))
          : context_.callers.Ask(request_, call_, request_.route(), std::move(envelope));
  if (!started.ok()) call_.Finish(started);
}

void Unary::OnReply(const Reply& reply) {
  if (!reply.status.ok()) return OnFailure(reply);
  anonymous_ = false;
  if (next_) return Run(std::exchange(next_, nullptr), reply.bytes);
  if (reply.kind == ipc::Result::kPart) {
    if (!std::exchange(in_message_, true)) call_.BeginMessage(reply.whole_size);
    call_.WritePart(reply.bytes);
  } else {
    call_.Write({reply.bytes});
  }
  if (reply.is_last) return call_.Finish(absl::OkStatus());
  AwaitRoom();
}

void Unary::AwaitRoom() {
  awaits_room_ = true;
  if (call_.HasRoom()) return OnRoom();
  if (!stall_timer_) stall_timer_ = std::make_unique<StallTimer>(context_.loop, call_);
  stall_timer_->Start();
}

void Unary::OnRoom() {
  if (stall_timer_) stall_timer_->Cancel();
  if (std::exchange(awaits_room_, false)) request_.Continue();
}

}  // namespace bulkhead::frontend
