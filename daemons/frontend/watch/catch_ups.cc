#include "daemons/frontend/watch/catch_ups.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <tuple>
#include <utility>

#include "shared/watch/encoding.h"

namespace bulkhead::frontend {
namespace {

constexpr size_t kRecentPageBytes = 512 << 10;
// Once a page has given this much to one stream, or to all, their other watchers wait for the next
// reading. Watchers of the same keys would otherwise multiply the page without limit.
constexpr size_t kStreamBytesMax = 1 << 20;
constexpr size_t kDeliveryBytesMax = 16 << 20;

}  // namespace

bool CatchUps::ByRevision::operator()(const Watcher* a, const Watcher* b) const {
  return std::tuple(a->next_revision, a->stream->number(), a->id) <
         std::tuple(b->next_revision, b->stream->number(), b->id);
}

CatchUps::CatchUps(EventLoop& loop, RequestTable& requests, const WatchIndex& index,
                   const EventLog& recent, std::function<void()> before_page)
    : index_(index),
      recent_(recent),
      before_page_(std::move(before_page)),
      lowest_(*this, loop, requests),
      swept_(*this, loop, requests),
      recent_cohort_(*this, loop, requests),
      timer_(loop, [this] { StartCohorts(); }) {}

void CatchUps::Add(Watcher& watcher) {
  waiting_.insert(&watcher);
  Schedule();
}

void CatchUps::Remove(Watcher& watcher) {
  waiting_.erase(&watcher);
  lowest_.Remove(watcher);
  swept_.Remove(watcher);
}

void CatchUps::Schedule() {
  if (!timer_.running() && !waiting_.empty()) timer_.StartAfter({});
}

// One page for each cohort in a turn, so that catching up never starves the other calls.
void CatchUps::StartCohorts() {
  // A compaction may have removed recent revisions or their prev_kv, so the store answers for
  // those.
  const int64_t recent_first =
      recent_.empty() ? kNoLimit : std::max(recent_.first_revision(), compact_revision_ + 1);
  const auto is_recent = [&](const Watcher* watcher) {
    return watcher->next_revision >= recent_first &&
           watcher->next_revision <= recent_.last_revision();
  };
  if (const auto first = waiting_.lower_bound(recent_first);
      first != waiting_.end() && is_recent(*first)) {
    const auto next = recent_cohort_.NextInSweep(recent_first);
    recent_cohort_.Gather(is_recent(*next) ? next : first);
    recent_cohort_.ReadRecent();
  }
  if (!lowest_.busy() && !waiting_.empty() && !is_recent(*waiting_.begin())) {
    lowest_.Gather(waiting_.begin());
    lowest_.ReadHistory();
  }
  if (!swept_.busy() && !waiting_.empty()) {
    const auto next = swept_.NextInSweep(0);
    if (is_recent(*next)) return Schedule();
    swept_.Gather(next);
    swept_.ReadHistory();
  }
}

CatchUps::Cohort::Cohort(CatchUps& owner, EventLoop& loop, RequestTable& requests)
    : owner_(owner), reader_(loop, requests, *this, {.revision_bytes_max = kRevisionBytesMax}) {}

CatchUps::Watchers::iterator CatchUps::Cohort::NextInSweep(int64_t lowest) {
  Watchers& waiting = owner_.waiting_;
  auto next = waiting.lower_bound(std::max(sweep_position_, lowest));
  if (next == waiting.end() || (*next)->next_revision > sweep_top_) {
    next = waiting.lower_bound(lowest);
    sweep_top_ = (*waiting.rbegin())->next_revision;
  }
  sweep_position_ = (*next)->next_revision + 1;
  return next;
}

void CatchUps::Cohort::Gather(Watchers::iterator first) {
  Watchers& waiting = owner_.waiting_;
  const auto beyond = waiting.upper_bound((*first)->next_revision + kCohortSpan);
  last_revision_ = beyond == waiting.end() ? kNoLimit : (*beyond)->next_revision - 1;
  std::vector<Watcher*> taken;
  auto next = first;
  for (; next != beyond && taken.size() < kCohortMax; ++next) taken.push_back(*next);
  waiting.erase(first, next);
  for (Watcher* watcher : taken) {
    if (watcher->stream->HasRoom()) {
      members_.insert(members_.end(), watcher);
      groups_.try_emplace(watcher->group);
    } else {
      watcher->stream->Requeue(*watcher);
    }
  }
  owner_.Schedule();
}

// A removed member's group may stay in `groups_`, where its address is only ever compared.
void CatchUps::Cohort::Remove(Watcher& watcher) {
  if (members_.erase(&watcher) != 0 && members_.empty()) Disband();
}

CatchUps::Watchers CatchUps::Cohort::Disband() {
  reader_.Stop();
  groups_.clear();
  interest_ = {};
  owner_.Schedule();
  return std::exchange(members_, {});
}

void CatchUps::Cohort::ReadHistory() {
  if (members_.empty()) return;
  for (const Watcher* watcher : members_) interest_.Add(*watcher);
  reader_.Start(first_revision(), last_revision_ == kNoLimit ? 0 : last_revision_);
}

void CatchUps::Cohort::ReadRecent() {
  if (members_.empty()) return;
  const EventLog& recent = owner_.recent_;
  int64_t next_revision = std::min(recent.last_revision(), last_revision_) + 1;
  int64_t reading = 0;
  size_t bytes = 0;
  recent.Read(first_revision(), [&](const ipc::Event& event) {
    if (bytes >= kRecentPageBytes && event.revision != reading)
      next_revision = std::min(next_revision, event.revision);
    if (event.revision >= next_revision) return false;
    reading = event.revision;
    if (Match(event)) bytes += event.with_prev_kv.size();
    return true;
  });
  Deliver(next_revision, recent.last_revision());
}

bool CatchUps::Cohort::Wants(const ipc::Event& event) {
  matches_.clear();
  owner_.index_.Find(event.key, matches_);
  std::erase_if(matches_, [this](const WatchGroup* group) { return !groups_.contains(group); });
  return !matches_.empty();
}

bool CatchUps::Cohort::Match(const ipc::Event& event) {
  if (!Wants(event)) return false;
  for (const WatchGroup* group : matches_) groups_.at(group).push_back(event);
  return true;
}

// The revision is too large for these watchers together. Half of them try again, until those that
// are left all want the same events.
void CatchUps::Cohort::OnOverflow(int64_t revision, std::string_view /*events*/) {
  const Watcher& first = **members_.begin();
  const auto differs = [&](const Watcher* other) {
    return other->group != first.group || other->prev_kv != first.prev_kv ||
           other->next_revision != revision;
  };
  if (std::ranges::none_of(members_, differs) && groups_.size() == 1) {
    const absl::Status status = absl::ResourceExhaustedError(
        absl::StrCat("bulkhead: the events of revision ", revision,
                     " exceed 1 GiB; watch a narrower range, or without prev_kv"));
    for (Watcher* watcher : Disband()) watcher->stream->Fail(status);
    return;
  }
  const Watchers all = Disband();
  for (Watcher* watcher : all) {
    if (members_.size() * 2 < all.size()) {
      members_.insert(watcher);
      groups_.try_emplace(watcher->group);
    } else {
      watcher->stream->Requeue(*watcher);
    }
  }
  ReadHistory();
}

void CatchUps::Cohort::OnRevisions(const ipc::HistoryPage& page, std::string_view events) {
  owner_.before_page_();
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(events)) Match(*event);
  Deliver(page.next_revision, page.current_revision);
}

void CatchUps::Cohort::OnCompacted(int64_t compact_revision) {
  for (Watcher* watcher : Disband()) {
    if (watcher->next_revision < compact_revision) {
      watcher->stream->CancelAsCompacted(*watcher, compact_revision);
    } else {
      watcher->stream->Requeue(*watcher);
    }
  }
}

void CatchUps::Cohort::Deliver(int64_t next_revision, int64_t current_revision) {
  // The sweep passes these watchers, unless they have reached others that still await their turn.
  sweep_position_ = next_revision > last_revision_ ? next_revision : next_revision + 1;
  const auto groups = std::exchange(groups_, {});
  absl::flat_hash_map<const WatchSink*, size_t> bytes_by_stream;
  size_t bytes = 0;
  for (Watcher* watcher : Disband()) {
    WatchSink& stream = *watcher->stream;
    const std::span<const ipc::Event> all = groups.at(watcher->group);
    const std::span<const ipc::Event> events(
        std::ranges::lower_bound(all, watcher->next_revision, {}, &ipc::Event::revision),
        all.end());
    size_t& stream_bytes = bytes_by_stream[&stream];
    // A stream that had room for its first events takes a page's worth, whichever watchers get it.
    const bool fits = bytes < kDeliveryBytesMax &&
                      (stream_bytes == 0 ? stream.HasRoom() : stream_bytes < kStreamBytesMax);
    if (watcher->next_revision >= next_revision || (!events.empty() && !fits)) {
      stream.Requeue(*watcher);
      continue;
    }
    std::string encoded;
    watch::EncodeEvents(*watcher, events, encoded);
    stream_bytes += encoded.size();
    bytes += encoded.size();
    stream.Advance(*watcher, encoded, next_revision, current_revision);
  }
}

}  // namespace bulkhead::frontend
