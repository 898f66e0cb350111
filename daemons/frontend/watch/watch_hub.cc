#include "daemons/frontend/watch/watch_hub.h"

#include <algorithm>
#include <optional>

#include "proto/etcd/header.pb.h"
#include "shared/watch/encoding.h"

namespace bulkhead::frontend {

WatchHub::WatchHub(EventLoop& loop, const Config& config, const MemberState& member,
                   const Links& links)
    : loop_(loop),
      config_(config),
      member_(member),
      links_(links),
      pool_{config.max_watchers},
      hold_timer_(loop, [this] { ReleaseHeld(); }),
      catch_up_timer_(loop, [this] { StartCatchUps(); }) {}

std::string_view WatchHub::EncodedHeader(int64_t revision) {
  if (revision != header_revision_ || member_.role().term != header_term_) {
    header_revision_ = revision;
    header_term_ = member_.role().term;
    etcdserverpb::ResponseHeader header;
    member_.FillHeader(header);
    header.set_revision(revision);
    header_.clear();
    watch::EncodeHeader(header, header_);
  }
  return header_;
}

void WatchHub::Join(WatchSink& stream) { streams_.insert(&stream); }

void WatchHub::Leave(WatchSink& stream) {
  streams_.erase(&stream);
  awaiting_sync_.erase(&stream);
  if (const auto queued = queued_.extract(&stream)) catch_up_queue_.erase(queued.mapped());
  EndCatchUp(stream);
  if (streams_.empty()) ScheduleSync();  // To turn the events off.
}

uint64_t WatchHub::RequestSync(WatchSink& stream) {
  awaiting_sync_.insert(&stream);
  ScheduleSync();
  return sync_token_;
}

void WatchHub::ScheduleSync() {
  if (std::exchange(sync_scheduled_, true)) return;
  ++sync_token_;
  loop_.Defer([this] {
    sync_scheduled_ = false;
    if (ipc::Port* applier = links_.applier)
      applier->Send(ipc::WatchSync{sync_token_, streams_.empty() ? 0U : 1U});
  });
}

void WatchHub::OnReadRights(const ipc::ReadRights& header, std::string_view rights) {
  ReleaseHeld();  // The held events predate the change of rights.
  rights_.OnReadRights(header, rights);
}

void WatchHub::OnNewApplier() {
  rights_.OnNewApplier();
  if (!streams_.empty()) ScheduleSync();
}

void WatchHub::OnMark(const ipc::WatchMark& mark) {
  ReleaseHeld();
  SkipTo(mark.revision);
  compact_revision_ = mark.compact_revision;
  for (WatchSink* stream : std::exchange(awaiting_sync_, {})) {
    if (!stream->OnSynced(mark.token)) awaiting_sync_.insert(stream);
  }
  if (streams_.empty()) {
    recent_.clear();
    recent_bytes_ = 0;
  }
}

// The applier did not send us the revisions up to `revision`, so every watcher must read them as
// history.
void WatchHub::SkipTo(int64_t revision) {
  if (revision <= revision_) return;
  for (WatchSink* stream : streams_) stream->MissEvents(revision_ + 1, revision);
  revision_ = revision;
  recent_.clear();
  recent_bytes_ = 0;
}

void WatchHub::OnEvents(const ipc::Events& range, std::string_view events) {
  if (Hold(range, events)) return;
  ReleaseHeld();
  if (range.last_revision <= revision_ || Hold(range, events)) return;
  SkipTo(range.first_revision - 1);
  Publish({{revision_ + 1, range.last_revision}, std::string(events)}, /*as_one=*/false);
}

bool WatchHub::Hold(const ipc::Events& range, std::string_view events) {
  if (!hold_timer_.running() ||
      range.first_revision != (held_ ? held_->range.last_revision : revision_) + 1 ||
      range.last_revision - revision_ > kHeldRevisionsMax ||
      (held_ ? held_->events.size() : 0) + events.size() > kHeldBytesMax) {
    return false;
  }
  if (!held_) held_ = Batch{.range = range};
  held_->range.last_revision = range.last_revision;
  held_->events.append(events);
  return true;
}

void WatchHub::ReleaseHeld() {
  if (!held_) return;
  held_->events.shrink_to_fit();  // `recent_bytes_` counts its size, not its capacity.
  Publish(*std::exchange(held_, std::nullopt), /*as_one=*/true);
}

void WatchHub::Publish(Batch batch, bool as_one) {
  size_t crowd = 0;
  int64_t gathering = 0;
  std::string_view rest = batch.events;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(rest)) {
    if (event->revision <= revision_) continue;
    if (!as_one && std::exchange(gathering, event->revision) != event->revision)
      crowd = std::max(crowd, Deliver());
    Match(*event);
  }
  crowd = std::max(crowd, Deliver());
  if (crowd >= kCrowdMin && config_.batch_delay_max > Duration::zero())
    hold_timer_.StartAfter(std::min(kHoldPerWatcher * static_cast<int64_t>(crowd), kHoldMax));

  revision_ = batch.range.last_revision;
  recent_bytes_ += sizeof(Batch) + batch.events.size();
  recent_.push_back(std::move(batch));
  for (; recent_bytes_ > kRecentBytesMax; recent_.pop_front()) {
    recent_bytes_ -= sizeof(Batch) + recent_.front().events.size();
  }
}

void WatchHub::Match(const ipc::Event& event) {
  matches_.clear();
  index_.Find(event.key, matches_);
  for (WatchGroup* group : matches_) {
    if (group->touched == 0) {
      if (touched_count_ == touched_.size()) touched_.emplace_back();
      touched_[touched_count_].group = group;
      group->touched = ++touched_count_;
    }
    touched_[group->touched - 1].events.push_back(event);
  }
}

size_t WatchHub::Deliver() {
  constexpr size_t kReusedEventsMax = 64;
  size_t offers = 0;
  for (Touched& touched : std::span(touched_).first(std::exchange(touched_count_, 0))) {
    const std::span<const ipc::Event> events = touched.events;
    watch::Encodings encodings(events);
    for (Watcher& watcher : touched.group->watchers) {
      if (watcher.state != Watcher::State::kLive) continue;
      const auto first =
          std::ranges::lower_bound(events, watcher.next_revision, {}, &ipc::Event::revision);
      std::string own;
      if (first != events.begin()) watch::EncodeEvents(watcher, {first, events.end()}, own);
      const std::string& encoded = first == events.begin() ? encodings.For(watcher) : own;
      if (encoded.empty()) continue;
      watcher.stream->Offer(watcher, first->revision, events.back().revision, encoded);
      ++offers;
    }
    touched.group->touched = 0;
    touched.events.clear();
    if (touched.events.capacity() > kReusedEventsMax) touched.events.shrink_to_fit();
  }
  return offers;
}

int64_t WatchHub::ReadRecent(const WatchGroup& group, int64_t first_revision, size_t bytes_max,
                             std::vector<ipc::Event>& events) const {
  if (first_revision > revision_) return first_revision;
  // A compaction may since have removed these revisions or their prev_kv, so the store must answer.
  if (first_revision <= compact_revision_) return 0;
  if (recent_.empty() || first_revision < recent_.front().range.first_revision) return 0;
  size_t bytes = 0;
  const auto is_before = [&](const Batch& batch) {
    return batch.range.last_revision < first_revision;
  };
  for (auto batch = std::partition_point(recent_.begin(), recent_.end(), is_before);
       batch != recent_.end(); ++batch) {
    std::string_view rest = batch->events;
    while (const std::optional<ipc::Event> event = ipc::TakeEvent(rest)) {
      if (event->revision < std::max(first_revision, batch->range.first_revision) ||
          !group.Contains(event->key))
        continue;
      if (bytes >= bytes_max && event->revision != events.back().revision) return event->revision;
      events.push_back(*event);
      bytes += event->with_prev_kv.size();
    }
  }
  return revision_ + 1;
}

void WatchHub::RequestCatchUp(WatchSink& stream) {
  if (catching_up_.contains(&stream) || queued_.contains(&stream)) return;
  queued_.emplace(&stream, catch_up_queue_.insert(catch_up_queue_.end(), &stream));
  if (!catch_up_timer_.running()) catch_up_timer_.StartAfter({});
}

void WatchHub::EndCatchUp(WatchSink& stream) {
  if (catching_up_.erase(&stream) != 0 && !catch_up_queue_.empty()) catch_up_timer_.StartAfter({});
}

void WatchHub::StartCatchUps() {
  // A few each turn, so that catching up never starves the live watchers and the other calls.
  for (size_t i = 0;
       i < kCatchUpsMax && !catch_up_queue_.empty() && catching_up_.size() < kCatchUpsMax; ++i) {
    WatchSink* stream = catch_up_queue_.front();
    catch_up_queue_.pop_front();
    queued_.erase(stream);
    catching_up_.insert(stream);
    stream->CatchUp();
  }
}

}  // namespace bulkhead::frontend
