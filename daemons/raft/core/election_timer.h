#pragma once

#include <optional>
#include <random>

#include "daemons/raft/core/messages.h"
#include "daemons/raft/core/options.h"

namespace bulkhead::raft {

// Decides when a member starts an election. This is all tuning: an election may start at any time
// without harm to safety.
class ElectionTimer {
 public:
  // The references must outlive the timer.
  ElectionTimer(const Options& options, const TimePoint& now, std::mt19937_64& random);

  TimePoint due() const { return due_; }
  // Waits between one and two election timeouts, or much less while fast. A candidate that
  // `awaits_votes` waits longer after each election that failed.
  void Restart(bool awaits_votes);
  // Gives another member's pre-vote the time to succeed.
  void Yield();
  // Lets healthy members go first, once for each Restart. Returns whether it did. It only delays,
  // since this member's log may be the only one that can win.
  bool DelayIfUnhealthy(const Health& health);

  // The leader is believed to be gone. For an election timeout, Restart waits only about half a
  // heartbeat interval. Elections in that time must begin with a pre-vote, which disturbs nobody.
  void BeginFast() { fast_until_ = now_ + options_.election_timeout; }
  void EndFast() { fast_until_ = {}; }
  bool fast() const { return now_ < fast_until_; }
  // Expires soon, after the `rank` voters that are to go before this member.
  void ExpireInTurn(size_t rank, const Health& health);

  void OnCandidacy() { ++candidacies_; }
  void OnLeaderKnown();

  // No election starts while a term or vote is being synced, and a candidate allows for the time
  // that its own sync took. So slow disks still elect a leader.
  void OnVoteSyncStarted();
  // Returns whether a sync had started.
  bool OnVoteSynced();
  bool vote_syncing() const { return vote_syncing_since_.has_value(); }

 private:
  Duration RandomUpTo(Duration limit);

  const Options& options_;
  const TimePoint& now_;
  std::mt19937_64& random_;
  TimePoint due_;
  TimePoint fast_until_;
  bool delayed_ = false;
  int candidacies_ = 0;  // Since a leader was last known.
  std::optional<TimePoint> vote_syncing_since_;
  Duration vote_sync_time_{};
};

}  // namespace bulkhead::raft
