#include "daemons/raft/member/log_retention.h"

#include <algorithm>

namespace bulkhead::raft {

void LogRetention::TruncatePrefix() {
  const Index read_after = readers_.NeededAfter();
  const Index flushed = applier_.flushed();
  const Index unneeded =
      std::max(flushed - std::min(Raw(flushed), context_.config.snapshot_catchup_entries),
               log_.sizes().Before(flushed, kCatchUpBytesMax));
  if (unneeded == Index{0}) return;
  Index target = std::min({unneeded, log_.synced(), log_.commit(), read_after});

  // Dropping what a follower is about to need would only cost another snapshot.
  if (const Index needed_after = NeededAfter(); needed_after >= target) {
    held_back_from_.reset();
  } else {
    if (!held_back_from_) held_back_from_ = log_.bytes_appended();
    if (log_.bytes_appended() - *held_back_from_ < kHeldBackBytesMax) target = needed_after;
  }
  if (target > log_.snapshot_index()) log_.TruncatePrefix(target);
}

Index LogRetention::NeededAfter() const {
  Index needed_after = snapshots_.needed_after();
  const Leader* const leader = context_.core.leader();
  if (leader == nullptr) return needed_after;
  const Duration patience = kCatchUpPatience * context_.config.election_timeout;
  for (const auto& [id, progress] : leader->followers()) {
    if (progress.next > log_.snapshot_index() && leader->IsAlive(progress) &&
        context_.now() - progress.last_advanced < patience) {
      needed_after = std::min(needed_after, progress.match);
    }
  }
  return needed_after;
}

void LogRetention::EvictSent() {
  Index needed = applier_.sent() + 1;
  if (const Leader* leader = context_.core.leader()) {
    for (const auto& [id, progress] : leader->followers()) {
      if (leader->IsAlive(progress)) needed = std::min(needed, progress.next);
    }
  }
  log_.EvictBefore(needed);
}

}  // namespace bulkhead::raft
