#include "daemons/frontend/watch/watch_hub.h"

#include <algorithm>
#include <optional>

#include "proto/etcd/header.pb.h"
#include "shared/watch/encoding.h"

namespace bulkhead::frontend {
namespace {

constexpr Duration kLinger = std::chrono::milliseconds(250);

}  // namespace

WatchHub::WatchHub(EventLoop& loop, const Config& config, const MemberState& member,
                   const Links& links, RequestTable& requests)
    : loop_(loop),
      member_(member),
      links_(links),
      pool_{config.max_watchers},
      hold_timer_(loop, [this] { ReleaseHeld(); }),
      // A page of history must not overtake the held events.
      catch_ups_(loop, requests, index_, recent_, [this] { ReleaseHeld(); }),
      gap_reader_(loop, requests, index_, streams_,
                  [this](int64_t last, std::string_view events) { OnGapRead(last, events); }) {}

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

void WatchHub::Join(WatchSink& stream) {
  streams_.insert(&stream);
  linger_timer_.Cancel();
}

void WatchHub::Leave(WatchSink& stream) {
  streams_.erase(&stream);
  awaiting_sync_.erase(&stream);
  if (streams_.empty()) linger_timer_.StartAfter(kLinger);
}

uint64_t WatchHub::RequestSync(WatchSink& stream) {
  awaiting_sync_.insert(&stream);
  ScheduleSync();
  return sync_token_;
}

// No client can have seen more than the applier's published position. If the hub has had the events
// up to it, and nothing else has changed since a sync, then another mark would repeat what the hub
// knows. Events are on, so a new watcher misses none that follow.
bool WatchHub::IsSynced() const {
  const std::optional<ipc::AppliedState::Position> applier = links_.ApplierPosition();
  return applier && applier->generation == generation_ && marked_token_ >= generation_token_ &&
         applier->revision <= revision_;
}

void WatchHub::ScheduleSync() {
  if (std::exchange(sync_scheduled_, true)) return;
  ++sync_token_;
  loop_.Defer([this] {
    sync_scheduled_ = false;
    if (links_.applier == nullptr) return;
    const std::optional<ipc::AppliedState::Position> applier = links_.ApplierPosition();
    if (streams_.empty() || !applier) {
      generation_.reset();
    } else if (std::exchange(generation_, applier->generation) != applier->generation) {
      generation_token_ = sync_token_;
    }
    links_.applier->Send(ipc::WatchSync{.token = sync_token_,
                                        .wants_events = streams_.empty() ? 0U : 1U,
                                        .caught_up_to = gap_reader_.active() ? 0 : announced_});
  });
}

void WatchHub::OnReadRights(const ipc::ReadRights& header, std::string_view rights) {
  ReleaseHeld();  // The held events predate the change of rights.
  rights_.OnReadRights(header, rights);
}

void WatchHub::ForgetHistory() {
  gap_reader_.Stop();
  held_.reset();
  recent_.Clear();
  after_gap_.Clear();
  marks_.clear();
  revision_ = announced_ = 0;
}

void WatchHub::OnNewApplier() {
  generation_.reset();
  rights_.OnNewApplier();
  if (!streams_.empty()) ScheduleSync();
}

void WatchHub::OnMark(const ipc::WatchMark& mark) {
  ReleaseHeld();
  catch_ups_.OnCompactRevision(mark.compact_revision);
  announced_ = std::max(announced_, mark.revision);
  if (mark.token == 0) {
    applier_keeps_gap_ = true;
  } else {
    marks_.push_back(mark);
  }
  CloseGap();
  if (streams_.empty()) recent_.Clear();
}

void WatchHub::OnEvents(const ipc::Events& range, std::string_view events) {
  const bool follows_gap = gap_reader_.active() || range.first_revision > announced_ + 1;
  announced_ = std::max(announced_, range.last_revision);
  if (!follows_gap && Hold(range, events)) return;
  ReleaseHeld();
  if (follows_gap) {
    after_gap_.Append({range, std::string(events)});
    CloseGap();
  } else if (!Hold(range, events)) {
    Publish({range, std::string(events)}, /*as_one=*/false);
  }
}

void WatchHub::CloseGap() {
  while (!gap_reader_.active()) {
    while (!after_gap_.empty() && after_gap_.first_revision() <= revision_ + 1)
      Publish(after_gap_.TakeFirst(), /*as_one=*/false);
    while (!marks_.empty() && marks_.front().revision <= revision_) {
      const uint64_t token = marks_.front().token;
      marks_.pop_front();
      marked_token_ = token;
      for (WatchSink* stream : std::exchange(awaiting_sync_, {})) {
        if (!stream->OnSynced(token)) awaiting_sync_.insert(stream);
      }
    }
    if (revision_ >= announced_) {
      if (std::exchange(applier_keeps_gap_, false)) ScheduleSync();
      return;
    }
    if (gap_reader_.Read(revision_ + 1)) return;
    revision_ = announced_;  // No watcher is live.
    recent_.Clear();
  }
}

void WatchHub::OnGapRead(int64_t last_revision, std::string_view events) {
  recent_.Clear();  // These events are only those of live watchers, so it cannot take them.
  Distribute(events, last_revision, /*as_one=*/false);
  announced_ = std::max(announced_, revision_);
  CloseGap();
}

bool WatchHub::Hold(const ipc::Events& range, std::string_view events) {
  if (!crowded_ || range.first_revision != (held_ ? held_->range.last_revision : revision_) + 1 ||
      range.last_revision - revision_ > kHeldRevisionsMax ||
      (held_ ? held_->events.size() : 0) + events.size() > kHeldBytesMax) {
    return false;
  }
  if (!held_) held_ = EventBatch{.range = range};
  held_->range.last_revision = range.last_revision;
  held_->events.append(events);
  if (!hold_timer_.running()) hold_timer_.StartAfter({});
  return true;
}

void WatchHub::ReleaseHeld() {
  if (!held_) return;
  held_->events.shrink_to_fit();  // `recent_` counts its size, not its capacity.
  Publish(*std::exchange(held_, std::nullopt), /*as_one=*/true);
}

void WatchHub::Publish(EventBatch batch, bool as_one) {
  if (batch.range.last_revision <= revision_) return;
  batch.range.first_revision = revision_ + 1;
  Distribute(batch.events, batch.range.last_revision, as_one);
  recent_.Append(std::move(batch));
}

void WatchHub::Distribute(std::string_view events, int64_t last_revision, bool as_one) {
  size_t crowd = 0;
  int64_t gathering = 0;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(events)) {
    if (event->revision <= revision_) continue;
    if (!as_one && std::exchange(gathering, event->revision) != event->revision)
      crowd = std::max(crowd, Deliver());
    Match(*event);
  }
  crowd = std::max(crowd, Deliver());
  if (crowd > 0) crowded_ = crowd >= kCrowdMin;
  revision_ = last_revision;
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

}  // namespace bulkhead::frontend
