#include "daemons/frontend/watch/watch_stream.h"

#include <algorithm>
#include <optional>

#include "daemons/frontend/caller/callers.h"
#include "daemons/frontend/caller/credentials.h"
#include "daemons/frontend/report/reports.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/watch.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"
#include "shared/api/request.h"
#include "shared/base/check.h"
#include "shared/base/random.h"
#include "shared/net/refusals.h"
#include "shared/watch/encoding.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using State = Watcher::State;
using watch::kNoWatcher;
using watch::WeightOf;

// The most bytes of requests that may wait for a sync. Beyond that, flow control holds the client
// back.
constexpr size_t kWaitingBytesMax = 64 << 10;

// Jitter keeps streams that were opened together from ticking together.
Duration ProgressPause(const Config& config) {
  const Duration interval = config.watch_progress_notify_interval;
  return interval + Duration(RandomId() % (interval.count() / 10 + 1));
}

}  // namespace

struct WatchStream::Waiting {
  pb::WatchRequest request;
  uint64_t token = 0;  // Of the sync that it waits for, if any.
  size_t bytes = 0;
  // Unset until the caller is checked. Then the cancel_reason, or "" if the caller was approved.
  std::optional<std::string> refusal;
};

WatchStream::WatchStream(const CallContext& context, WatchHub& hub, net::Call& call)
    : WatchSink(hub.NextStreamNumber()),
      context_(context),
      hub_(hub),
      call_(call),
      user_(CertificateUserOf(call, context.config)),
      share_(hub.pool(), call.account(), &ConnectionState::watchers),
      check_(
          context.requests, [this](const Reply& reply) { OnChecked(reply); }, call.account()),
      progress_timer_(context.loop, [this] { OnProgressTick(); }) {
  hub_.Join(*this);
  hub_.rights().Join(user_, *this);
}

WatchStream::~WatchStream() {
  for (auto& [id, watcher] : watchers_) Detach(*watcher);
  hub_.rights().Leave(user_, *this);
  hub_.Leave(*this);
}

void WatchStream::OnMessage(std::string_view message) {
  Waiting waiting;
  if (const absl::Status status = ParseRequest(message, waiting.request); !status.ok())
    return call_.Finish(status);
  waiting.bytes = sizeof(Waiting) + message.size();
  if (const absl::Status status = kept_.Set(waiting_bytes_ + waiting.bytes); !status.ok())
    return call_.Finish(status);
  const bool is_synced = waiting_.empty() && hub_.IsSynced() && hub_.rights().AreKnown(user_);
  if (!is_synced) waiting.token = hub_.RequestSync(*this);
  waiting_bytes_ += waiting.bytes;
  waiting_.push_back(std::move(waiting));
  if (is_synced) OnSynced(synced_token_);
  PauseIfBusy();
}

void WatchStream::OnRoom() {
  PauseIfBusy();
  Unpark();
}

void WatchStream::PauseIfBusy() {
  call_.PauseReading(waiting_bytes_ >= kWaitingBytesMax || !call_.HasRoom());
}

bool WatchStream::OnSynced(uint64_t token) {
  synced_token_ = std::max(synced_token_, token);  // A mark that nobody asked for has token 0.
  for (; !waiting_.empty() && waiting_.front().token <= token; waiting_.pop_front()) {
    const pb::WatchRequest& request = waiting_.front().request;
    if (request.has_create_request()) {
      if (AwaitsCheck()) break;
      Create(request.create_request(), waiting_.front().refusal.value_or(""));
    }
    if (request.has_cancel_request()) Cancel(request.cancel_request().watch_id());
    if (request.has_progress_request()) ReportProgress();
    waiting_bytes_ -= waiting_.front().bytes;
  }
  kept_.Set(waiting_bytes_).IgnoreError();
  meter_.Update(watchers_.size(), lagging_);
  PauseIfBusy();
  return waiting_.empty();
}

// The applier reports whether auth is on ahead of the sync's mark, so auth_enabled() is current
// here.
bool WatchStream::AwaitsCheck() {
  if (check_.active()) return true;
  if (!context_.member.auth_enabled() || waiting_.front().refusal) return false;
  // This looks at a JWT's dates afresh, so an expired token does not match its approval.
  std::string caller = context_.callers.Identify(call_).SerializeAsString();
  if (const std::string* user = hub_.rights().FindApproval(caller)) {
    ActAs(*user);
    return false;
  }
  checking_ = std::make_unique<WatchRights::Check>(hub_.rights().BeginCheck(std::move(caller)));
  const pb::WatchCreateRequest& request = waiting_.front().request.create_request();
  ipcpb::Authorize need;
  need.set_need(ipcpb::Authorize::READ);
  need.set_key(std::string(watch::KeyOf(request)));
  need.set_range_end(request.range_end());
  const absl::Status status = context_.callers.Authorize(check_, call_, need);
  if (!status.ok()) call_.Finish(absl::UnavailableError(status.message()));
  return true;
}

void WatchStream::OnChecked(const Reply& reply) {
  const absl::Status& status = reply.status;
  waiting_.front().refusal = watch::DescribeRefusal(status);
  if (!waiting_.front().refusal) return call_.Finish(absl::UnavailableError(status.message()));
  ipcpb::AuthAnswer name;
  const std::unique_ptr<WatchRights::Check> check = std::move(checking_);
  if (status.ok() && ParseMessage(reply.bytes, name) && !name.value().empty()) {
    ActAs(name.value());
    if (!hub_.rights().NoteApproval(*check, user_))
      waiting_.front().token = hub_.RequestSync(*this);
  }
  OnSynced(synced_token_);
}

void WatchStream::ActAs(const std::string& user) {
  if (user == user_) return;
  hub_.rights().Leave(std::exchange(user_, user), *this);
  hub_.rights().Join(user_, *this);
}

std::string WatchStream::DescribeDenial() const {
  return watch::DescribeRefusal(user_.empty() ? errors::kUserEmpty : errors::kPermissionDenied)
      .value_or("");
}

void WatchStream::CancelForbidden(const RangeSet& readable) {
  std::vector<int64_t> forbidden;
  for (const auto& [id, watcher] : watchers_) {
    if (watcher->state != State::kCompacted &&
        !readable.Covers(watcher->group->key(), watcher->group->range_end())) {
      forbidden.push_back(id);
    }
  }
  if (forbidden.empty()) return;
  const std::string reason = DescribeDenial();
  for (const int64_t id : forbidden) Cancel(id, reason);
  meter_.Update(watchers_.size(), lagging_);
}

void WatchStream::DemandLogin() {
  call_.Finish(absl::UnavailableError("bulkhead: the user's password has changed; log in again"));
}

void WatchStream::Create(const pb::WatchCreateRequest& request, std::string refusal) {
  const std::string_view key = watch::KeyOf(request);
  const std::string_view end = request.range_end();
  // The right may have gone since it was checked.
  if (refusal.empty() && !hub_.rights().MayRead(user_, key, end)) refusal = DescribeDenial();
  pb::WatchResponse response;
  response.set_created(true);
  response.set_cancel_reason(
      watch::FindFault(request, refusal, watchers_.contains(request.watch_id())));
  if (response.cancel_reason().empty() && !share_.Take(WeightOf(key, end))) {
    const absl::Status status = absl::ResourceExhaustedError("bulkhead: too many watchers");
    response.set_cancel_reason(std::string(net::Refusal("watchers", status).message()));
  }
  context_.reports.audit.OnWatcher(call_, request, response.cancel_reason());
  if (!response.cancel_reason().empty()) {
    response.set_canceled(true);
    return Send(hub_.revision(), kNoWatcher, response.SerializeAsString());
  }

  const int64_t id = watch::ChooseId(request.watch_id(), watchers_, next_id_);
  Watcher& watcher = *watchers_.emplace(id, std::make_unique<Watcher>()).first->second;
  watcher.stream = this;
  watcher.id = id;
  watcher.starts_ahead = request.start_revision() > hub_.revision();
  watcher.next_revision =
      request.start_revision() == 0 ? hub_.revision() + 1 : request.start_revision();
  watcher.Read(request);
  hub_.index().Add(watcher, key, end);
  Send(hub_.revision(), id, response.SerializeAsString());

  if (watcher.next_revision <= hub_.revision()) {
    watcher.state = State::kLagging;
    ++lagging_;
    Requeue(watcher);
  } else {
    hub_.gap_reader().OnLive(watcher);
  }
  if (watcher.starts_ahead) maybe_not_caught_up_.insert(id);
  if (watcher.progress_notify && !progress_timer_.running())
    progress_timer_.StartAfter(ProgressPause(context_.config));
}

void WatchStream::Cancel(int64_t id, const std::string& reason) {
  const auto found = watchers_.find(id);
  if (found == watchers_.end()) return;
  Watcher& watcher = *found->second;
  share_.Return(WeightOf(watcher.group->key(), watcher.group->range_end()));
  Detach(watcher);
  watchers_.erase(found);
  maybe_not_caught_up_.erase(id);
  Unpark();
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_cancel_reason(reason);
  Send(hub_.revision(), id, response.SerializeAsString());
}

void WatchStream::Detach(Watcher& watcher) {
  if (watcher.state == State::kLive) hub_.gap_reader().OnNotLive();
  if (watcher.state == State::kLagging) {
    --lagging_;
    if (parked_.erase(watcher.id) == 0) hub_.catch_ups().Remove(watcher);
  }
  hub_.index().Remove(watcher);
}

// Whether progress may be reported at the hub's revision: the watcher has had every event up to it,
// and has not seen or asked for a later revision.
bool WatchStream::IsCaughtUp(const Watcher& watcher) const {
  return watcher.state == State::kLive &&
         watcher.next_revision <= hub_.revision() + (watcher.starts_ahead ? 0 : 1);
}

void WatchStream::ReportProgress() {
  if (watchers_.empty() || lagging_ != 0) return;
  for (; !maybe_not_caught_up_.empty(); maybe_not_caught_up_.erase(maybe_not_caught_up_.begin())) {
    if (!IsCaughtUp(*watchers_.at(*maybe_not_caught_up_.begin()))) return;
  }
  Send(hub_.revision(), kNoWatcher);
}

void WatchStream::OnProgressTick() {
  bool wanted = false;
  for (const auto& [id, owned] : watchers_) {
    Watcher& watcher = *owned;
    if (!watcher.progress_notify) continue;
    wanted = true;
    if (std::exchange(watcher.quiet, true) && IsCaughtUp(watcher) && call_.HasRoom())
      Send(hub_.revision(), id);
  }
  if (wanted) progress_timer_.StartAfter(ProgressPause(context_.config));
}

void WatchStream::Offer(Watcher& watcher, int64_t first_revision, int64_t last_revision,
                        std::string_view events) {
  if (call_.HasRoom()) {
    SendEvents(watcher, last_revision, events);
  } else {
    Lag(watcher, first_revision);
  }
}

void WatchStream::ForEachLiveWatcher(absl::FunctionRef<void(Watcher&)> visit) {
  for (const auto& [id, watcher] : watchers_) {
    if (watcher->state == State::kLive) visit(*watcher);
  }
}

bool WatchStream::VisitWatchers(int64_t first_id,
                                absl::FunctionRef<bool(const Watcher&)> visit) const {
  return std::all_of(watchers_.lower_bound(first_id), watchers_.end(), [&](const auto& each) {
    return each.second->state == State::kCompacted || visit(*each.second);
  });
}

void WatchStream::Lag(Watcher& watcher, int64_t next_revision) {
  hub_.gap_reader().OnNotLive();
  watcher.state = State::kLagging;
  watcher.starts_ahead = false;
  watcher.next_revision = next_revision;
  meter_.Update(watchers_.size(), ++lagging_);
  Requeue(watcher);
}

void WatchStream::Requeue(Watcher& watcher) {
  parked_.insert(watcher.id);
  Unpark();
}

// At most a cohort at a time: they all come back whenever the client runs out of room.
void WatchStream::Unpark() {
  while (!parked_.empty() && lagging_ - parked_.size() < CatchUps::kCohortMax && call_.HasRoom()) {
    auto next = parked_.upper_bound(unparked_last_);
    if (next == parked_.end()) next = parked_.begin();
    unparked_last_ = *next;
    parked_.erase(next);
    hub_.catch_ups().Add(*watchers_.at(unparked_last_));
  }
}

void WatchStream::Advance(Watcher& watcher, std::string_view events, int64_t next_revision,
                          int64_t current_revision) {
  if (!events.empty()) SendEvents(watcher, current_revision, events);
  watcher.next_revision = next_revision;
  if (next_revision <= hub_.revision()) return Requeue(watcher);
  EndLag(watcher, State::kLive);
  hub_.gap_reader().OnLive(watcher);
}

void WatchStream::CancelAsCompacted(Watcher& watcher, int64_t compact_revision) {
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_compact_revision(compact_revision);
  Send(0, watcher.id, response.SerializeAsString());
  EndLag(watcher, State::kCompacted);
}

void WatchStream::EndLag(Watcher& watcher, State state) {
  watcher.state = state;
  if (!IsCaughtUp(watcher)) maybe_not_caught_up_.insert(watcher.id);
  meter_.Update(watchers_.size(), --lagging_);
  Unpark();
}

void WatchStream::SendEvents(Watcher& watcher, int64_t revision, std::string_view events) {
  watcher.quiet = false;
  WatchMeter::CountEvents(events);
  if (!watcher.fragment) return Send(revision, watcher.id, {}, events);
  watch::WriteFragments(call_, hub_.EncodedHeader(revision), watcher.id, events,
                        context_.config.MessageBytesMax());
}

void WatchStream::Send(int64_t revision, int64_t id, std::string_view rest,
                       std::string_view events) {
  watch::WriteResponse(call_, hub_.EncodedHeader(revision), id, rest, events);
}

void AddWatchService(Methods& methods, WatchHub& hub) {
  methods.AddStream("/etcdserverpb.Watch/Watch", /*request_stream=*/true,
                    [&context = methods.context(), &hub](net::Call& call) {
                      return std::make_unique<WatchStream>(context, hub, call);
                    });
}

}  // namespace bulkhead::frontend
