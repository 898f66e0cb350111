#include "daemons/proxy/services/feed.h"

#include <algorithm>
#include <span>
#include <utility>

#include "proto/etcd/watch.pb.h"
#include "shared/api/parse.h"
#include "shared/metrics/metrics.h"
#include "shared/watch/encoding.h"

namespace bulkhead::proxy {
namespace {

namespace pb = etcdserverpb;

constexpr Duration kReopenPause = std::chrono::milliseconds(100);
// A member ignores a progress request while the watch is behind, so the request is repeated at
// growing intervals. An idle feed sends one too, even if no client asked: otherwise its revision
// would fall behind compaction, and it could not resume.
constexpr Duration kProgressIntervalMin = std::chrono::milliseconds(20);
constexpr Duration kProgressIntervalMax = std::chrono::milliseconds(500);
constexpr Duration kIdleProgressInterval = std::chrono::seconds(15);

const metrics::Gauge all_feeds("bulkhead_proxy_upstream_watches", "Watches open on members.");
const metrics::Gauge sharing("etcd_grpc_proxy_watchers_coalescing_total",
                             "Watchers that need no watch of their own on a member.");
const metrics::Counter shared_events("etcd_grpc_proxy_events_coalescing_total",
                                     "Events that a member did not have to send again.");

}  // namespace

Feed::Feed(WatchHub& hub, Caller caller, WatchSpec spec, int64_t revision, bool is_shared)
    : hub_(hub),
      key_(std::move(caller), std::move(spec)),
      revision_(revision),
      epoch_(hub.upstream.epoch()),
      is_shared_(is_shared),
      rpc_(hub.upstream, OnFailover::kEnd),
      timer_(hub.upstream.loop(), [this] { OnTimer(); }) {
  if (is_shared_) hub_.shared_feeds[key_] = this;
  all_feeds.Add(1);
}

Feed::~Feed() {
  const auto listed = hub_.shared_feeds.find(key_);
  if (listed != hub_.shared_feeds.end() && listed->second == this) hub_.shared_feeds.erase(listed);
  all_feeds.Add(-1);
}

void Feed::Add(Watcher& watcher) {
  if (!watchers_.empty()) sharing.Add(1);
  watchers_.push_back(watcher);
  watcher.feed = shared_from_this();
  if (!rpc_.active() && !timer_.running()) Open();
}

void Feed::Remove(Watcher& watcher) {
  const std::shared_ptr<Feed> feed = std::exchange(watcher.feed, nullptr);
  if (!feed) return;
  feed->watchers_.erase(feed->watchers_.iterator_to(watcher));
  if (!feed->watchers_.empty()) sharing.Add(-1);
}

void Feed::Open() {
  const auto& [caller, spec] = key_;
  pb::WatchRequest request;
  pb::WatchCreateRequest& create = *request.mutable_create_request();
  create.set_key(spec.key);
  create.set_range_end(spec.range_end);
  // One revision early, as a member reports no progress for a watch that starts in the future.
  create.set_start_revision(std::max(revision_, start_revision_min_));
  create.set_prev_kv(true);
  create.set_fragment(true);
  create.set_progress_notify(true);
  if (spec.no_put) create.add_filters(pb::WatchCreateRequest::NOPUT);
  if (spec.no_delete) create.add_filters(pb::WatchCreateRequest::NODELETE);
  rpc_.Open(kWatchPath, caller,
            {.on_message = [this](std::string_view response) { OnResponse(response); },
             .on_end = [this](const absl::Status& status) { OnEnd(status); }});
  rpc_.Write(request.SerializeAsString());
  rpc_.PauseReading(paused_);
}

void Feed::Reopen(Duration pause) {
  rpc_.Cancel();
  created_ = false;
  fragments_ = {};
  timer_.StartAfter(pause);
}

void Feed::Pause(bool paused) {
  paused_ = paused;
  rpc_.PauseReading(paused);
}

void Feed::AskProgress(std::shared_ptr<void> ticket) {
  next_round_.push_back(std::move(ticket));
  if (round_.empty()) BeginProgressRound();
}

void Feed::BeginProgressRound() {
  if (round_.empty()) round_.swap(next_round_);
  progress_interval_ = kProgressIntervalMin;
  if (created_) OnTimer();
}

void Feed::OnTimer() {
  if (!rpc_.active()) return Open();
  if (!paused_ && !rpc_.has_unsent()) {
    pb::WatchRequest request;
    request.mutable_progress_request();
    rpc_.Write(request.SerializeAsString());
  }
  timer_.StartAfter(is_shared_ && round_.empty() ? kIdleProgressInterval : progress_interval_);
  progress_interval_ = std::min(2 * progress_interval_, kProgressIntervalMax);
}

void Feed::OnResponse(std::string_view bytes) {
  const std::shared_ptr<Feed> self = shared_from_this();
  pb::WatchResponse response;
  if (!ParseMessage(bytes, response))
    return OnEnd(absl::DataLossError("bulkhead: a member sent a malformed watch response"));
  if (response.canceled()) {
    OnCanceled(response);
  } else if (response.created()) {
    created_ = true;
    BeginProgressRound();
  } else if (response.events().empty()) {
    OnProgress(response);
  } else {
    OnEvents(response);
  }
}

void Feed::OnEnd(const absl::Status& status) {
  Reopen(kReopenPause);
  if (!status.ok() && !absl::IsUnavailable(status) && !absl::IsCancelled(status) &&
      !absl::IsInternal(status)) {
    for (const Watcher& watcher : watchers_) watcher.client->Fail(status);
  }
}

void Feed::OnCanceled(const pb::WatchResponse& response) {
  const int64_t compacted = response.compact_revision();
  Reopen(compacted > start_revision_min_ ? Duration{} : kReopenPause);
  // A watch response has no status code: the member's reason is all that tells these cases apart.
  ForEachWatcher([&](Watcher& watcher) {
    if (compacted != 0) {
      if (std::max(watcher.next_revision, revision_ + 1) < compacted)
        watcher.client->OnCanceled(watcher, response);
    } else if (!response.cancel_reason().starts_with("rpc error:")) {
      watcher.client->OnCanceled(watcher, response);
    } else if (!response.created()) {
      watcher.client->Cancel(watcher.id, response.cancel_reason());  // Permission revoked.
    } else {
      // The token may only have expired. After UNAVAILABLE a client logs in again and resumes.
      watcher.client->Fail(absl::UnavailableError(response.cancel_reason()));
    }
  });
  start_revision_min_ = std::max(start_revision_min_, compacted);
  revision_ = std::max(revision_, compacted - 1);
}

void Feed::OnEvents(pb::WatchResponse& response) {
  for (mvccpb::Event& event : *response.mutable_events()) {
    if (event.kv().mod_revision() <= revision_) continue;
    hub_.keys.StripPrefix(*event.mutable_kv()->mutable_key());
    if (event.has_prev_kv()) hub_.keys.StripPrefix(*event.mutable_prev_kv()->mutable_key());
    ipc::AppendEvent(fragments_, event.kv().mod_revision(), event.type() == mvccpb::Event::DELETE,
                     {}, event.kv().SerializeAsString(), event.prev_kv().SerializeAsString());
  }
  if (fragments_.size() > static_cast<size_t>(hub_.upstream.options().max_recv_bytes)) {
    return OnEnd(absl::ResourceExhaustedError(
        "bulkhead: a watch response is larger than the proxy's --max-recv-bytes"));
  }
  if (response.fragment() || fragments_.empty()) return;
  const std::string whole = std::exchange(fragments_, {});
  std::vector<ipc::Event> events;
  std::string_view rest = whole;
  while (const auto event = ipc::TakeEvent(rest)) events.push_back(*event);
  revision_ = events.back().revision;
  epoch_ = hub_.upstream.epoch();
  shared_events.Add(events.size() * (watchers_.size() - 1));

  std::string header;
  watch::EncodeHeader(response.header(), header);
  watch::Encodings encodings(events);
  ForEachWatcher([&](Watcher& watcher) {
    const auto first =
        std::ranges::lower_bound(events, watcher.next_revision, {}, &ipc::Event::revision);
    if (first == events.end()) return;
    std::string own;
    if (first != events.begin()) watch::EncodeEvents(watcher, {first, events.end()}, own);
    watcher.next_revision = first->revision;
    watcher.client->Offer(watcher, header, first == events.begin() ? encodings.For(watcher) : own,
                          revision_);
  });
  TryToShare(/*is_current=*/false);
}

void Feed::OnProgress(const pb::WatchResponse& response) {
  // After a failover, the new member may be behind the previous member.
  if (response.header().revision() < revision_ || !fragments_.empty()) return;
  revision_ = response.header().revision();
  epoch_ = hub_.upstream.epoch();
  if (response.watch_id() != watch::kNoWatcher) {
    for (const Watcher& watcher : watchers_) watcher.client->OnProgressNotify(watcher);
  } else {
    round_.clear();
    if (!next_round_.empty()) BeginProgressRound();
    if (is_shared_ && round_.empty()) timer_.StartAfter(kIdleProgressInterval);
  }
  TryToShare(/*is_current=*/true);
}

void Feed::TryToShare(bool is_current) {
  if (is_shared_ || paused_ || watchers_.empty()) return;
  Watcher& watcher = watchers_.front();
  watcher.next_revision = std::max(watcher.next_revision, revision_ + 1);
  const auto shared = hub_.shared_feeds.find(key_);
  if (shared == hub_.shared_feeds.end()) {
    if (!is_current) return;
    is_shared_ = true;
    hub_.shared_feeds[key_] = this;
  } else {
    if (shared->second->revision_ > revision_) return;
    Remove(watcher);
    shared->second->Add(watcher);
  }
  watcher.client->OnCaughtUp(watcher);
}

}  // namespace bulkhead::proxy
