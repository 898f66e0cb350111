#include "daemons/frontend/request/methods.h"

#include "daemons/frontend/report/call_meter.h"
#include "daemons/frontend/request/requirements.h"
#include "shared/api/divergence_errors.h"
#include "shared/api/errors.h"
#include "shared/base/utf8.h"

namespace bulkhead::frontend {
namespace {

constexpr int kLeaderlessChecksMax = 3;
constexpr Duration kLeaderPollPause = std::chrono::milliseconds(20);

bool RequiresLeader(const net::Call& call) { return call.Metadata("hasleader") == "true"; }

}  // namespace

// Keeps a stream's call in `streams_` for as long as its handler lives.
class Methods::Stream : public net::CallHandler {
 public:
  Stream(Methods& methods, net::Call& call, std::unique_ptr<net::CallHandler> inner,
         bool served_while_diverged)
      : methods_(methods), call_(call), inner_(std::move(inner)) {
    methods_.streams_.emplace(&call_, served_while_diverged);
    if (methods_.context_.member.role().leader == 0 && RequiresLeader(call_)) AwaitLeader();
  }
  ~Stream() override { methods_.streams_.erase(&call_); }

  void OnMessage(std::string_view message) override { inner_->OnMessage(message); }
  void OnHalfClose() override { inner_->OnHalfClose(); }
  void OnRoom() override { inner_->OnRoom(); }

 private:
  // A dead leader's clients reconnect at once, during the election, and give up their watches for
  // good if told "no leader". etcd's followers avoid that by believing in the dead leader for an
  // election timeout. Ours notice sooner, so the stream waits that long for a new leader instead.
  void AwaitLeader() {
    const CallContext& context = methods_.context_;
    const TimePoint end = context.loop.now() + context.config.election_timeout;
    call_.PauseReading(true);
    leader_poll_ = std::make_unique<Timer>(context.loop, [this, &context, end] {
      if (context.member.role().leader != 0) return call_.PauseReading(false);
      if (context.loop.now() >= end) return call_.Finish(errors::kNoLeader);
      leader_poll_->StartAfter(kLeaderPollPause);
    });
    leader_poll_->StartAfter(kLeaderPollPause);
  }

  Methods& methods_;
  net::Call& call_;
  std::unique_ptr<net::CallHandler> inner_;
  std::unique_ptr<Timer> leader_poll_;
};

Methods::Methods(const CallContext& context)
    : context_(context), leader_timer_(context.loop, [this] { CheckLeader(); }) {}

void Methods::Add(const std::string& path, HandlerFactory factory, OnLearner on_learner) {
  factory = WithRequirement(context_, path, std::move(factory));
  table_[path].observer = NewCallMeter(context_.loop, context_.config, context_.reports, path);
  table_[path].start =
      [this, on_learner, while_diverged = RefusalWhileDiverged(path),
       factory = std::move(factory)](net::Call& call) -> std::unique_ptr<net::CallHandler> {
    if (!Admit(call, on_learner, while_diverged)) return nullptr;
    if (context_.member.role().leader != 0 || context_.member.upgrading() || !RequiresLeader(call))
      return factory(call);
    call.Finish(errors::kNoLeader);
    return nullptr;
  };
}

void Methods::AddStream(const std::string& path, bool request_stream, HandlerFactory factory) {
  factory = WithRequirement(context_, path, std::move(factory));
  table_[path].observer = NewCallMeter(context_.loop, context_.config, context_.reports, path);
  table_[path].request_stream = request_stream;
  table_[path].start =
      [this, while_diverged = RefusalWhileDiverged(path),
       factory = std::move(factory)](net::Call& call) -> std::unique_ptr<net::CallHandler> {
    if (!Admit(call, OnLearner::kRefuse, while_diverged)) return nullptr;
    if (stopping_) {
      call.Finish(errors::kStopped);
      return nullptr;
    }
    if (!leader_timer_.running()) leader_timer_.StartAfter(context_.config.election_timeout);
    return std::make_unique<Stream>(*this, call, factory(call), while_diverged.ok());
  };
}

bool Methods::Admit(net::Call& call, OnLearner on_learner,
                    const absl::Status& while_diverged) const {
  if (context_.member.diverged() && !while_diverged.ok()) {
    call.Finish(while_diverged);
  } else if (context_.member.role().is_learner != 0 && on_learner == OnLearner::kRefuse) {
    call.Finish(errors::kNotForLearner);
  } else if (!IsUtf8(call.Metadata("client-api-version").value_or(""))) {
    call.Finish(errors::kInvalidClientApiVersion);
  } else {
    return true;
  }
  return false;
}

void Methods::OnDiverged() {
  for (const auto& [call, served_while_diverged] : streams_) {
    if (!served_while_diverged) call->Finish(errors::kDiverged);
  }
}

void Methods::CheckLeader() {
  leaderless_checks_ =
      context_.member.role().leader == 0 && !streams_.empty() ? leaderless_checks_ + 1 : 0;
  if (leaderless_checks_ >= kLeaderlessChecksMax) {
    for (const auto& [call, served_while_diverged] : streams_) {
      if (RequiresLeader(*call)) call->Finish(errors::kNoLeader);
    }
  }
  if (!streams_.empty()) leader_timer_.StartAfter(context_.config.election_timeout);
}

void Methods::EndStreams() {
  stopping_ = true;
  for (const auto& [call, served_while_diverged] : streams_) call->Finish(errors::kStopped);
}

}  // namespace bulkhead::frontend
