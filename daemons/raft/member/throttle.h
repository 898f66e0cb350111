#pragma once

#include <deque>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"

namespace bulkhead::raft {

// Paces clients' proposals on a leader, from when a needed applier lags until the load has eased.
// The leader's own applier is needed, since it renews leases, and so are those of a quorum.
//
// While it is on, the log may be ahead of the slowest needed applier by as much as that applier has
// just done in a short span of time, in entries and in bytes. So proposals enter at the rate at
// which entries are applied, and the lag settles at about that span, whatever an entry costs.
class Throttle {
 public:
  Throttle(const Context& context, const ApplierLink& applier)
      : context_(context), applier_(applier) {}

  // Call it in each turn, before held proposals are released.
  void Advance();
  // Whether a client's proposal may be appended now.
  bool Admit() { return !on_ || AdmitWhileOn(); }
  bool on() const { return on_; }

 private:
  struct Sample {
    TimePoint time;
    Index applied{};
  };

  bool AdmitWhileOn();
  bool QuorumKeepsUp(const Leader& leader) const;
  Index NeededApplied(const Leader& leader) const;
  void MeasureCommitTime();
  void Record(Index applied);

  const Context& context_;
  const ApplierLink& applier_;
  bool on_ = false;
  bool by_followers_ = false;  // They have lagged since it came on, so their progress counts too.
  TimePoint last_needed_;      // When an applier last lagged, or a proposal was last held.
  // The slowest needed applier's progress. The first is where it stood when the span began.
  std::deque<Sample> samples_;
  Index timed_entry_{};  // An uncommitted entry, or 0.
  TimePoint timed_since_;
  Duration commit_time_{};  // How long entries have lately taken to commit.
};

}  // namespace bulkhead::raft
