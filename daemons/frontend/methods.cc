#include "daemons/frontend/methods.h"

#include "shared/api/errors.h"
#include "shared/base/utf8.h"

namespace bulkhead::frontend {
namespace {

constexpr int kLeaderlessChecksMax = 3;

bool RequiresLeader(const net::Call& call) { return call.Metadata("hasleader") == "true"; }

}  // namespace

// Keeps a stream's call in `streams_` for as long as its handler lives.
class Methods::Stream : public net::CallHandler {
 public:
  Stream(Methods& methods, net::Call& call, std::unique_ptr<net::CallHandler> inner)
      : methods_(methods), call_(call), inner_(std::move(inner)) {
    methods_.streams_.insert(&call_);
  }
  ~Stream() override { methods_.streams_.erase(&call_); }

  void OnMessage(std::string_view message) override { inner_->OnMessage(message); }
  void OnHalfClose() override { inner_->OnHalfClose(); }
  void OnRoom() override { inner_->OnRoom(); }

 private:
  Methods& methods_;
  net::Call& call_;
  std::unique_ptr<net::CallHandler> inner_;
};

Methods::Methods(Backend& backend)
    : backend_(backend), leader_timer_(backend.loop(), [this] { CheckLeader(); }) {}

void Methods::Add(const std::string& path, Factory factory, OnLearner on_learner) {
  table_[path].start = [this, on_learner, factory = std::move(factory)](net::Call& call) {
    return Admit(call, on_learner) ? factory(call) : nullptr;
  };
}

void Methods::AddStream(const std::string& path, bool request_stream, Factory factory) {
  Add(path,
      [this, factory = std::move(factory)](net::Call& call) -> std::unique_ptr<net::CallHandler> {
        if (stopping_) {
          call.Finish(errors::kStopped);
          return nullptr;
        }
        if (!leader_timer_.running()) leader_timer_.StartAfter(backend_.config().election_timeout);
        return std::make_unique<Stream>(*this, call, factory(call));
      });
  table_[path].request_stream = request_stream;
}

bool Methods::Admit(net::Call& call, OnLearner on_learner) const {
  if (backend_.role().is_learner != 0 && on_learner == OnLearner::kRefuse) {
    call.Finish(errors::kNotForLearner);
  } else if (!IsUtf8(call.Metadata("client-api-version").value_or(""))) {
    call.Finish(errors::kInvalidClientApiVersion);
  } else if (backend_.role().leader == 0 && RequiresLeader(call)) {
    call.Finish(errors::kNoLeader);
  } else {
    return true;
  }
  return false;
}

void Methods::CheckLeader() {
  leaderless_checks_ =
      backend_.role().leader == 0 && !streams_.empty() ? leaderless_checks_ + 1 : 0;
  if (leaderless_checks_ >= kLeaderlessChecksMax) {
    for (net::Call* call : streams_) {
      if (RequiresLeader(*call)) call->Finish(errors::kNoLeader);
    }
  }
  if (!streams_.empty()) leader_timer_.StartAfter(backend_.config().election_timeout);
}

void Methods::EndStreams() {
  stopping_ = true;
  for (net::Call* call : streams_) call->Finish(errors::kStopped);
}

}  // namespace bulkhead::frontend
