#include "daemons/frontend/watch_hub.h"

#include <algorithm>
#include <optional>

#include "daemons/frontend/watch_stream.h"
#include "proto/etcd/header.pb.h"
#include "shared/watch/encoding.h"

namespace bulkhead::frontend {

WatchHub::WatchHub(Backend& backend)
    : backend_(backend), catch_up_timer_(backend.loop(), [this] { StartCatchUps(); }) {
  backend_.set_event_sink(this);
}

WatchHub::~WatchHub() { backend_.set_event_sink(nullptr); }

std::string_view WatchHub::EncodedHeader(int64_t revision) {
  if (revision != header_revision_ || backend_.role().term != header_term_) {
    header_revision_ = revision;
    header_term_ = backend_.role().term;
    etcdserverpb::ResponseHeader header;
    backend_.FillHeader(header);
    header.set_revision(revision);
    header_.clear();
    watch::EncodeHeader(header, header_);
  }
  return header_;
}

void WatchHub::Join(WatchStream& stream) { streams_.insert(&stream); }

void WatchHub::Leave(WatchStream& stream) {
  streams_.erase(&stream);
  awaiting_sync_.erase(&stream);
  if (const auto queued = queued_.extract(&stream)) catch_up_queue_.erase(queued.mapped());
  EndCatchUp(stream);
  if (streams_.empty()) ScheduleSync();  // To turn the events off.
}

uint64_t WatchHub::RequestSync(WatchStream& stream) {
  awaiting_sync_.insert(&stream);
  ScheduleSync();
  return sync_token_;
}

void WatchHub::ScheduleSync() {
  if (std::exchange(sync_scheduled_, true)) return;
  ++sync_token_;
  backend_.loop().Defer([this] {
    sync_scheduled_ = false;
    if (ipc::Port* applier = backend_.applier())
      applier->Send(ipc::WatchSync{sync_token_, streams_.empty() ? 0U : 1U});
  });
}

void WatchHub::OnNewApplier() {
  if (!streams_.empty()) ScheduleSync();
}

void WatchHub::OnMark(const ipc::WatchMark& mark) {
  SkipTo(mark.revision);
  compact_revision_ = mark.compact_revision;
  for (WatchStream* stream : std::exchange(awaiting_sync_, {})) {
    if (!stream->OnSynced(mark.token)) awaiting_sync_.insert(stream);
  }
  if (streams_.empty()) {
    recent_.clear();
    recent_bytes_ = 0;
  }
}

// Whatever lies between was not sent to us, so every watcher must read it as history.
void WatchHub::SkipTo(int64_t revision) {
  if (revision <= revision_) return;
  for (WatchStream* stream : streams_) stream->MissEvents(revision_ + 1, revision);
  revision_ = revision;
  recent_.clear();
  recent_bytes_ = 0;
}

void WatchHub::OnEvents(const ipc::Events& range, std::string_view events) {
  if (range.last_revision <= revision_) return;
  SkipTo(range.first_revision - 1);
  int64_t gathering = 0;
  std::string_view rest = events;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(rest)) {
    if (event->revision <= revision_) continue;
    if (event->revision != gathering) Deliver(std::exchange(gathering, event->revision));
    Match(*event);
  }
  Deliver(gathering);

  recent_.push_back({{revision_ + 1, range.last_revision}, std::string(events)});
  recent_bytes_ += sizeof(Batch) + events.size();
  revision_ = range.last_revision;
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

void WatchHub::Deliver(int64_t revision) {
  constexpr size_t kReusedEventsMax = 64;
  for (Touched& touched : std::span(touched_).first(std::exchange(touched_count_, 0))) {
    watch::Encodings encodings(touched.events);
    for (Watcher& watcher : touched.group->watchers) {
      if (watcher.state != Watcher::State::kLive || revision < watcher.next_revision) continue;
      const std::string& encoded = encodings.For(watcher);
      if (!encoded.empty()) watcher.stream->Offer(watcher, revision, encoded);
    }
    touched.group->touched = 0;
    touched.events.clear();
    if (touched.events.capacity() > kReusedEventsMax) touched.events.shrink_to_fit();
  }
}

int64_t WatchHub::ReadRecent(const WatchGroup& group, int64_t first_revision, size_t bytes_max,
                             std::vector<ipc::Event>& events) const {
  if (first_revision > revision_) return first_revision;
  // These events remember a prev_kv, and may be revisions, that a compaction has since removed.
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

void WatchHub::RequestCatchUp(WatchStream& stream) {
  if (catching_up_.contains(&stream) || queued_.contains(&stream)) return;
  queued_.emplace(&stream, catch_up_queue_.insert(catch_up_queue_.end(), &stream));
  if (!catch_up_timer_.running()) catch_up_timer_.StartAfter({});
}

void WatchHub::EndCatchUp(WatchStream& stream) {
  if (catching_up_.erase(&stream) != 0 && !catch_up_queue_.empty()) catch_up_timer_.StartAfter({});
}

void WatchHub::StartCatchUps() {
  // A few each turn, so that catching up never starves the live watchers and the other calls.
  for (size_t i = 0;
       i < kCatchUpsMax && !catch_up_queue_.empty() && catching_up_.size() < kCatchUpsMax; ++i) {
    WatchStream* stream = catch_up_queue_.front();
    catch_up_queue_.pop_front();
    queued_.erase(stream);
    catching_up_.insert(stream);
    stream->CatchUp();
  }
}

}  // namespace bulkhead::frontend
