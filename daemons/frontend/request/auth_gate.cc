#include "daemons/frontend/request/auth_gate.h"

#include <utility>

#include "daemons/frontend/caller/callers.h"
#include "shared/api/errors.h"

namespace bulkhead::frontend {
namespace {

constexpr Duration kLeaderPollPause = std::chrono::milliseconds(50);

}  // namespace

AuthGate::AuthGate(const CallContext& context, net::Call& call, Rule rule,
                   const HandlerFactory& factory)
    : context_(context),
      call_(call),
      rule_(rule),
      factory_(factory),
      kept_(call.account()),
      request_(
          context.requests, [this](const Reply& reply) { OnChecked(reply.status); },
          call.account()),
      timer_(context.loop, [this] { OnTimer(); }) {
  // Status, Hash and HashKV are served while diverged, and need this check. Any other call is
  // refused at its next step.
  request_.AllowWhileDiverged();
}

void AuthGate::OnMessage(std::string_view message) {
  if (inner_) return inner_->OnMessage(message);
  check_ = rule_(message);
  if (check_.state == AuthCheck::State::kLeftToQuery) return Open(message);
  if (const absl::Status status = kept_.Set(message.size()); !status.ok())
    return call_.Finish(status);
  message_ = message;
  call_.PauseReading(true);
  deadline_ = context_.loop.now() + context_.config.RequestTimeout();
  Ask();
}

void AuthGate::OnHalfClose() {
  if (inner_) inner_->OnHalfClose();
}

void AuthGate::OnRoom() {
  if (inner_) inner_->OnRoom();
}

void AuthGate::Ask() {
  using enum AuthCheck::State;
  if (check_.state == kCurrentOrLastKnown && context_.member.IsCutOff()) check_.state = kLastKnown;
  const Route current = check_.at_leader ? Route::kLeaderCall : Route::kLinearRead;
  const Route route = check_.state == kLastKnown ? Route::kLocalQuery : current;
  absl::Status status;
  if (check_.need) {
    ipcpb::Authorize need;
    need.set_need(*check_.need);
    status = context_.callers.Authorize(request_, call_, need, route);
  } else {
    status = request_.Start(route, ipcpb::Query::kAuthStatusFieldNumber, {});
  }
  if (!status.ok()) return call_.Finish(status);
  timer_.StartAt(check_.state == kCurrentOrLastKnown ? context_.loop.now() + kLeaderPollPause
                                                     : deadline_);
}

void AuthGate::OnTimer() {
  if (context_.loop.now() >= deadline_) return call_.Finish(errors::kTimeout);
  if (!context_.member.IsCutOff()) return timer_.StartAfter(kLeaderPollPause);
  request_.Abandon();
  Ask();
}

void AuthGate::OnChecked(const absl::Status& status) {
  if (!timer_.running()) return;
  timer_.Cancel();
  if (!status.ok()) return call_.Finish(status);
  kept_.Set(0).IgnoreError();
  call_.PauseReading(false);
  Open(std::exchange(message_, {}));
}

void AuthGate::Open(std::string_view message) {
  inner_ = factory_(call_);
  if (inner_) inner_->OnMessage(message);
}

}  // namespace bulkhead::frontend
