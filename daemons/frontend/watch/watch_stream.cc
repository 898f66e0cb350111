#include "daemons/frontend/watch/watch_stream.h"

#include <cstring>
#include <optional>

#include "daemons/frontend/request/callers.h"
#include "daemons/frontend/request/credentials.h"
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
constexpr size_t kRecentPageBytes = 512 << 10;

// Jitter keeps streams that were opened together from ticking together.
Duration ProgressPause(const Config& config) {
  const Duration interval = config.watch_progress_notify_interval;
  return interval + Duration(RandomId() % (interval.count() / 10 + 1));
}

}  // namespace

struct WatchStream::Waiting {
  pb::WatchRequest request;
  uint64_t token = 0;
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
      history_(context.requests, [this](const Reply& reply) { OnHistory(reply); }),
      progress_timer_(context.loop, [this] { OnProgressTick(); }) {
  hub_.Join(*this);
  hub_.rights().Join(user_, *this);
}

WatchStream::~WatchStream() {
  for (auto& [id, watcher] : watchers_) hub_.index().Remove(*watcher);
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
  waiting.token = hub_.RequestSync(*this);
  waiting_bytes_ += waiting.bytes;
  waiting_.push_back(std::move(waiting));
  PauseIfBusy();
}

void WatchStream::OnRoom() {
  PauseIfBusy();
  if (!lagging_.empty()) hub_.RequestCatchUp(*this);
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
  meter_.Update(watchers_.size(), lagging_.size());
  PauseIfBusy();
  return waiting_.empty();
}

// The applier reports whether auth is on ahead of the sync's mark, so auth_enabled() is current
// here.
bool WatchStream::AwaitsCheck() {
  if (check_.active()) return true;
  if (!context_.member.auth_enabled() || waiting_.front().refusal) return false;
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
  if (status.ok() && ParseMessage(reply.bytes, name) && !name.value().empty() &&
      name.value() != user_) {
    hub_.rights().Leave(std::exchange(user_, name.value()), *this);
    hub_.rights().Join(user_, *this);
    waiting_.front().token = hub_.RequestSync(*this);
  }
  OnSynced(synced_token_);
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
  meter_.Update(watchers_.size(), lagging_.size());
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

  if (watcher.next_revision <= hub_.revision()) Lag(watcher, watcher.next_revision);
  if (watcher.starts_ahead) maybe_not_caught_up_.insert(id);
  if (watcher.progress_notify && !progress_timer_.running())
    progress_timer_.StartAfter(ProgressPause(context_.config));
}

void WatchStream::Cancel(int64_t id, const std::string& reason) {
  const auto found = watchers_.find(id);
  if (found == watchers_.end()) return;
  Watcher& watcher = *found->second;
  share_.Return(WeightOf(watcher.group->key(), watcher.group->range_end()));
  hub_.index().Remove(watcher);
  watchers_.erase(found);
  lagging_.erase(id);
  maybe_not_caught_up_.erase(id);
  if (history_.active() && catching_up_id_ == id) {
    history_.Abandon();
    EndCatchUp();
  }
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_cancel_reason(reason);
  Send(hub_.revision(), id, response.SerializeAsString());
}

// Whether progress may be reported at the hub's revision: the watcher has had every event up to it,
// and has not seen or asked for a later revision.
bool WatchStream::IsCaughtUp(const Watcher& watcher) const {
  return watcher.state == State::kLive &&
         watcher.next_revision <= hub_.revision() + (watcher.starts_ahead ? 0 : 1);
}

void WatchStream::ReportProgress() {
  if (watchers_.empty() || !lagging_.empty()) return;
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

void WatchStream::MissEvents(int64_t first_revision, int64_t last_revision) {
  for (const auto& [id, owned] : watchers_) {
    Watcher& watcher = *owned;
    if (watcher.state == State::kLive && watcher.next_revision <= last_revision) {
      Lag(watcher, std::max(watcher.next_revision, first_revision));
    }
  }
}

void WatchStream::Lag(Watcher& watcher, int64_t next_revision) {
  watcher.state = State::kLagging;
  watcher.starts_ahead = false;
  watcher.next_revision = next_revision;
  lagging_.insert(watcher.id);
  meter_.Update(watchers_.size(), lagging_.size());
  if (call_.HasRoom()) hub_.RequestCatchUp(*this);
}

void WatchStream::CatchUp() {
  if (lagging_.empty() || !call_.HasRoom()) return EndCatchUp();
  const auto next = lagging_.upper_bound(catching_up_id_);
  catching_up_id_ = next == lagging_.end() ? *lagging_.begin() : *next;
  Watcher& watcher = *watchers_.at(catching_up_id_);

  std::vector<ipc::Event> events;
  if (const int64_t next_revision =
          hub_.ReadRecent(*watcher.group, watcher.next_revision, kRecentPageBytes, events)) {
    Advance(watcher, events, next_revision, hub_.revision());
    return EndCatchUp();
  }
  ipcpb::History history;
  history.set_key(std::string(watcher.group->key()));
  history.set_range_end(std::string(watcher.group->range_end()));
  history.set_first_revision(watcher.next_revision);
  history.set_prev_kv(watcher.prev_kv);
  const absl::Status status = history_.Start(Route::kLocalQuery, ipcpb::Query::kHistoryFieldNumber,
                                             history.SerializeAsString());
  if (!status.ok()) OnHistory({.status = status});
}

void WatchStream::OnHistory(const Reply& reply) {
  if (!reply.status.ok()) {
    hub_.EndCatchUp(*this);
    if (absl::IsResourceExhausted(reply.status)) return call_.Finish(reply.status);
    // On this code, clients open a new stream and resume where they were.
    return call_.Finish(absl::UnavailableError(reply.status.message()));
  }
  hub_.ReleaseHeld();  // Otherwise the page would overtake the held events.
  ipc::HistoryPage page{};
  CHECK(reply.is_last && reply.bytes.size() >= sizeof page);
  std::memcpy(&page, reply.bytes.data(), sizeof page);
  Watcher& watcher = *watchers_.at(catching_up_id_);
  if (watcher.next_revision < page.compact_revision) {
    CancelAsCompacted(watcher, page.compact_revision);
  } else {
    std::vector<ipc::Event> events;
    std::string_view rest = reply.bytes.substr(sizeof page);
    while (const auto event = ipc::TakeEvent(rest)) events.push_back(*event);
    Advance(watcher, events, page.next_revision, page.current_revision);
  }
  EndCatchUp();
}

void WatchStream::Advance(Watcher& watcher, std::span<const ipc::Event> events,
                          int64_t next_revision, int64_t current_revision) {
  std::string encoded;
  watch::EncodeEvents(watcher, events, encoded);
  if (!encoded.empty()) SendEvents(watcher, current_revision, encoded);
  watcher.next_revision = std::max(watcher.next_revision, next_revision);
  if (watcher.next_revision > hub_.revision()) {
    watcher.state = State::kLive;
    lagging_.erase(watcher.id);
    if (!IsCaughtUp(watcher)) maybe_not_caught_up_.insert(watcher.id);
  }
}

void WatchStream::CancelAsCompacted(Watcher& watcher, int64_t compact_revision) {
  watcher.state = State::kCompacted;
  maybe_not_caught_up_.insert(watcher.id);
  lagging_.erase(watcher.id);
  pb::WatchResponse response;
  response.set_canceled(true);
  response.set_compact_revision(compact_revision);
  Send(0, watcher.id, response.SerializeAsString());
}

void WatchStream::EndCatchUp() {
  meter_.Update(watchers_.size(), lagging_.size());
  hub_.EndCatchUp(*this);
  if (!lagging_.empty() && call_.HasRoom()) hub_.RequestCatchUp(*this);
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
