#include "tools/ctl/client/watches.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "shared/api/errors.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

constexpr int kSignInsMax = 3;
constexpr int64_t kEveryWatch = -1;

}  // namespace

absl::Status Watches::Reason(const pb::WatchResponse& response) {
  if (response.compact_revision() != 0) return errors::kCompacted;
  if (response.cancel_reason().empty()) return errors::kFutureRevision;
  return absl::UnknownError(response.cancel_reason());
}

void Watches::Add(const pb::WatchCreateRequest& request) {
  watches_.push_back({added_++, request});
  if (stream_) Create(watches_.back());
}

void Watches::Create(const Watch& watch) {
  pb::WatchRequest request;
  *request.mutable_create_request() = watch.request;
  stream_->Send(request);
}

void Watches::RequestProgress() { wants_progress_ = !watches_.empty(); }

void Watches::SendProgressRequest() {
  pb::WatchRequest request;
  request.mutable_progress_request();
  stream_->Send(request);
  wants_progress_ = false;
}

std::optional<Watches::Update> Watches::Next() {
  if (updates_.empty() && !stream_) {
    if (watches_.empty()) {
      std::this_thread::sleep_for(kWakeInterval);
      return std::nullopt;
    }
    stream_ = client_.Start(rpc::kWatch, kWakeInterval);
    if (!stream_) return std::nullopt;
    for (Watch& watch : watches_) {
      watch.id.reset();
      Create(watch);
    }
  }
  if (updates_.empty()) {
    if (wants_progress_ && (watches_.empty() || watches_.back().id)) SendProgressRequest();
    pb::WatchResponse response;
    const BlockingStream::Event event = stream_->Read(response, kWakeInterval);
    if (event == BlockingStream::Event::kMessage) OnResponse(std::move(response));
    if (event == BlockingStream::Event::kEnded) OnStreamEnded(stream_->status());
  }
  if (updates_.empty()) return std::nullopt;
  Update update = std::move(updates_.front());
  updates_.pop_front();
  return update;
}

void Watches::OnResponse(pb::WatchResponse response) {
  leaderless_since_.reset();
  if (response.created()) return OnCreated(response);
  const bool is_for_all = response.watch_id() == kEveryWatch && !response.canceled();
  for (auto watch = watches_.begin(); watch != watches_.end(); ++watch) {
    if (!watch->id || (!is_for_all && watch->id != response.watch_id())) continue;
    // A member that lags may report progress from before where the watch already is.
    const int64_t seen = response.events().empty()
                             ? response.header().revision()
                             : response.events().rbegin()->kv().mod_revision();
    watch->request.set_start_revision(std::max(watch->request.start_revision(), seen + 1));
    if (is_for_all) {
      updates_.push_back({watch->number, response});
      continue;
    }
    // A server keeps a compacted watcher until it is cancelled, and reports no progress meanwhile.
    if (response.compact_revision() != 0) {
      pb::WatchRequest request;
      request.mutable_cancel_request()->set_watch_id(response.watch_id());
      stream_->Send(request);
    }
    updates_.push_back({watch->number, std::move(response)});
    if (updates_.back().response.canceled()) watches_.erase(watch);
    return;
  }
}

// A server answers the requests to create in order.
void Watches::OnCreated(const pb::WatchResponse& response) {
  const auto watch =
      std::find_if(watches_.begin(), watches_.end(), [](const Watch& each) { return !each.id; });
  if (watch == watches_.end()) return;
  if (!response.canceled()) {
    watch->id = response.watch_id();
    if (watch->request.start_revision() == 0)
      watch->request.set_start_revision(response.header().revision() + 1);
    if (std::next(watch) == watches_.end()) sign_ins_ = 0;
  } else if (SignInAgain(response.cancel_reason())) {
    stream_.reset();  // A stream keeps the token that it began with.
  } else {
    Fail(watch, response.cancel_reason());
  }
}

void Watches::OnStreamEnded(const absl::Status& status) {
  stream_.reset();
  if (SignInAgain(status.message())) return;
  const bool is_leaderless = status.message() == errors::kNoLeader.text;
  if (is_leaderless && !leaderless_since_) leaderless_since_ = Clock::now();
  const bool may_pass = status.ok() || absl::IsUnavailable(status) || absl::IsInternal(status) ||
                        absl::IsCancelled(status) ||
                        (status.message() == errors::kNotForLearner.text &&
                         client_.target().flags.endpoints.size() > 1);
  if (may_pass && !(is_leaderless && Clock::now() - *leaderless_since_ > leaderless_max_)) {
    client_.PreferNextEndpoint();
    std::this_thread::sleep_for(kWakeInterval);
    return;
  }
  leaderless_since_.reset();
  const absl::Status reason = InEtcdctlWords(status);
  while (!watches_.empty()) Fail(watches_.begin(), reason.message());
}

bool Watches::SignInAgain(absl::string_view error) {
  if (!client_.NeedsSignIn(error) || sign_ins_ >= kSignInsMax) return false;
  const absl::Status status = client_.SignIn({.cancelled = StopRequested});
  // A timeout is not a refusal, so it does not count as an attempt.
  if (absl::IsDeadlineExceeded(status)) return true;
  ++sign_ins_;
  return status.ok();
}

void Watches::Fail(std::list<Watch>::iterator watch, absl::string_view reason) {
  pb::WatchResponse response;
  response.mutable_header();
  response.set_canceled(true);
  response.set_cancel_reason(std::string(reason));
  updates_.push_back({watch->number, std::move(response)});
  watches_.erase(watch);
}

}  // namespace bulkhead::ctl
