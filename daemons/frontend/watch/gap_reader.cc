#include "daemons/frontend/watch/gap_reader.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

namespace bulkhead::frontend {
namespace {

// The interest is rebuilt once this share of its watchers has left, which bounds the cost for each.
constexpr size_t kAddedPerDeparted = 16;

bool IsLiveAt(const Watcher& watcher, int64_t revision) {
  return watcher.state == Watcher::State::kLive && watcher.next_revision <= revision;
}

}  // namespace

GapReader::GapReader(EventLoop& loop, RequestTable& requests, const WatchIndex& index,
                     const WatchSinks& streams, Receiver receiver)
    : index_(index),
      streams_(streams),
      receiver_(std::move(receiver)),
      reader_(loop, requests, *this, {.revision_bytes_max = kRevisionBytesMax, .is_gap = true}) {}

void GapReader::OnLive(const Watcher& watcher) {
  ++added_;
  const bool grew = interest_.Add(watcher);
  // What has been asked for or kept so far may lack this watcher's events.
  const bool missed_part = reader_.is_inside_revision() && IsLiveAt(watcher, first_revision_);
  if (active() && (grew || missed_part)) reader_.Start(first_revision_, 0);
}

bool GapReader::Read(int64_t first_revision) {
  if (departed_ * kAddedPerDeparted > added_) RebuildInterest();
  if (interest_.empty()) return false;
  first_revision_ = first_revision;
  reader_.Start(first_revision, 0);
  return true;
}

void GapReader::RebuildInterest() {
  interest_ = {};
  added_ = departed_ = 0;
  for (WatchSink* stream : streams_) {
    stream->ForEachLiveWatcher([this](const Watcher& watcher) {
      interest_.Add(watcher);
      ++added_;
    });
  }
}

bool GapReader::Wants(const ipc::Event& event) {
  matches_.clear();
  index_.Find(event.key, matches_);
  return !matches_.empty();
}

void GapReader::OnOverflow(int64_t revision, std::string_view events) {
  const size_t departed_before = departed_;
  absl::flat_hash_set<const WatchGroup*> seen;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(events)) {
    matches_.clear();
    index_.Find(event->key, matches_);
    for (WatchGroup* group : matches_) {
      if (!seen.insert(group).second) continue;
      for (Watcher& watcher : group->watchers) {
        if (IsLiveAt(watcher, revision)) watcher.stream->Lag(watcher, revision);
      }
    }
  }
  if (departed_ != departed_before) RebuildInterest();
}

void GapReader::OnRevisions(const ipc::HistoryPage& page, std::string_view events) {
  receiver_(page.next_revision - 1, events);
}

// The applier keeps a gap across compactions, but not across its own restart or a snapshot. Nobody
// can tell any more which watchers had events, so catching up will cancel them all.
void GapReader::OnCompacted(int64_t compact_revision) {
  for (WatchSink* stream : streams_) {
    stream->ForEachLiveWatcher([&](Watcher& watcher) {
      if (watcher.next_revision < compact_revision)
        stream->Lag(watcher, std::max(watcher.next_revision, first_revision_));
    });
  }
  receiver_(compact_revision - 1, {});
}

}  // namespace bulkhead::frontend
