#include "daemons/raft/core/election_timer.h"

#include <algorithm>

namespace bulkhead::raft {
namespace {

// A candidate's wait doubles with each election that fails, this many times.
constexpr int kBackOffStepsMax = 3;
// In a fast election, voters take turns at this fraction of a heartbeat interval.
constexpr int kTurnsPerHeartbeat = 5;
// In election timeouts: long enough for the other members to have tried twice.
constexpr int kDivergedDelay = 4;

}  // namespace

ElectionTimer::ElectionTimer(const Options& options, const TimePoint& now, std::mt19937_64& random)
    : options_(options), now_(now), random_(random) {
  Restart(/*awaits_votes=*/false);
}

void ElectionTimer::Restart(bool awaits_votes) {
  Duration wait = fast() ? options_.heartbeat_interval / 2 : options_.election_timeout;
  if (awaits_votes) {
    // The voters' disks are likely to be as slow as ours.
    wait = wait * (1 << std::clamp(candidacies_ - 1, 0, kBackOffStepsMax)) + 2 * vote_sync_time_;
  }
  due_ = now_ + wait + RandomUpTo(wait);
  delayed_ = false;
}

void ElectionTimer::Yield() { due_ = std::max(due_, now_ + options_.heartbeat_interval / 2); }

bool ElectionTimer::DelayIfUnhealthy(const Health& health) {
  if (!health.IsPoorLeader() || delayed_) return false;
  delayed_ = true;
  due_ = now_ + (health.diverged ? kDivergedDelay : 1) * options_.election_timeout;
  return true;
}

void ElectionTimer::ExpireInTurn(size_t rank, const Health& health) {
  if (delayed_ && health.diverged) return;
  const Duration turn = options_.heartbeat_interval / kTurnsPerHeartbeat;
  due_ = std::min(due_, now_ + turn * static_cast<int>(rank) + RandomUpTo(turn / 4));
}

void ElectionTimer::OnLeaderKnown() {
  candidacies_ = 0;
  EndFast();
}

void ElectionTimer::OnVoteSyncStarted() {
  if (!vote_syncing_since_) vote_syncing_since_ = now_;
}

bool ElectionTimer::OnVoteSynced() {
  if (!vote_syncing_since_) return false;
  vote_sync_time_ = now_ - *vote_syncing_since_;
  vote_syncing_since_.reset();
  return true;
}

Duration ElectionTimer::RandomUpTo(Duration limit) {
  return Duration(static_cast<int64_t>(random_() % (static_cast<uint64_t>(limit.count()) + 1)));
}

}  // namespace bulkhead::raft
