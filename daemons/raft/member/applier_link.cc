#include "daemons/raft/member/applier_link.h"

#include <utility>

namespace bulkhead::raft {
namespace {

// Commits this close together share one time, as do all past the bound. Both overstate the lag.
constexpr Duration kCommitTimeResolution = std::chrono::milliseconds(10);
constexpr size_t kCommitTimesMax = 8192;

}  // namespace

void ApplierLink::OnDetach() {
  ready_ = false;
  commits_.clear();
  slicing_since_.reset();
  flushed_ = {};  // The next applier may find less than this one reported.
}

void ApplierLink::OnStore(const StoreSummary& store) {
  if (!store.damage.empty()) return;
  if (!std::exchange(ready_, true)) {
    replay_unsent_ = true;
    replay_to_ = log_.commit();
    sent_ = applied_ = {};
    slices_ = 0;
    waiting_since_.reset();
    waited_ = {};
  }
  store_format_ = store.format;
  sent_ = std::max(sent_, store.applied.index);
  OnProgress({Raw(store.applied.index), Raw(store.applied.index), slices_});
}

void ApplierLink::OnProgress(const ipc::ApplyProgress& progress) {
  if (!ready_) return;
  flushed_ = std::max(flushed_, Index{progress.flushed_index});
  log_.SetFlushed(flushed_);
  // A long entry is no stall while its slices go on: every member has the same work to do.
  const bool sliced = std::exchange(slices_, progress.slices) < progress.slices;
  if (Index{progress.applied_index} > applied_) {
    applied_ = Index{progress.applied_index};
    slicing_since_.reset();
    while (!commits_.empty() && commits_.front().last <= applied_) commits_.pop_front();
  } else if (!sliced) {
    return;
  } else if (!slicing_since_) {
    slicing_since_ = context_.now();
  }
  waiting_since_.reset();
  last_wait_ = std::exchange(waited_, {});
  last_wait_ended_ = context_.now();
}

void ApplierLink::Advance() {
  const Index commit = log_.commit();
  if (applied_ < commit) {
    if (!waiting_since_) waiting_since_ = context_.now();
    waited_ = context_.now() - *waiting_since_;
    TimeCommit(commit);
  }
  if (port() != nullptr && std::exchange(replay_unsent_, false)) {
    port()->Send(ipc::ReplayTo{Raw(replay_to_)});
  }
}

TimePoint ApplierLink::NextDeadline() const {
  if (commits_.empty()) return TimePoint::max();
  const TimePoint due = commits_.back().time + context_.config.heartbeat_interval / 2;
  return due > context_.now() ? due : TimePoint::max();
}

void ApplierLink::TimeCommit(Index commit) {
  if (replaying() || needs_snapshot()) return commits_.clear();
  if (!commits_.empty()) {
    Commit& newest = commits_.back();
    if (newest.last == commit || context_.now() - newest.time < kCommitTimeResolution ||
        commits_.size() >= kCommitTimesMax) {
      newest.last = commit;
      return;
    }
  }
  commits_.push_back({commit, context_.now()});
}

bool ApplierLink::SendEntries(Index last) {
  const Index commit = log_.commit();
  last = std::min(last, commit);
  ipc::Port* const to = port();
  if (sent_ >= last || to == nullptr || needs_snapshot() || !to->HasRoom()) return false;
  std::string_view bytes = log_.Read(sent_ + 1, last).bytes;
  if (bytes.empty()) return false;  // They are being fetched from disk.
  for (Entry entry; TakeEntry(bytes, entry);) {
    to->Send(ipc::Entry{Raw(++sent_), Raw(entry.term), entry.kind, Raw(commit)}, {entry.payload});
  }
  return true;
}

Wait ApplierLink::wait() const {
  return {waited_, last_wait_, context_.now() - last_wait_ended_, !ready_, applied_ + 1};
}

}  // namespace bulkhead::raft
