#pragma once

#include <deque>
#include <optional>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/recovery.h"

namespace bulkhead::raft {

// Past this many committed entries that wait to be applied, proposals are refused, as in etcd.
inline constexpr uint64_t kUnappliedMax = 5000;
inline constexpr uint64_t kUnappliedBytesMax = 256 << 20;  // Likewise.

// An applier is lagging once a committed entry has waited for it this long.
inline constexpr Duration kLagMax = std::chrono::milliseconds(250);
// In stall timeouts: lagging for this long earns a warning, and a leader hands over if it can.
inline constexpr int kLagPatience = 3;

// Feeds committed entries to the applier, and follows its progress.
class ApplierLink {
 public:
  explicit ApplierLink(const Context& context) : context_(context), log_(context.log) {}

  void OnDetach();
  // The applier has started, or has installed a snapshot. The log must have adopted the store.
  void OnStore(const StoreSummary& store);
  void OnProgress(const ipc::ApplyProgress& progress);

  // Call it in each turn, once the commit index is final and before anything is sent.
  void Advance();
  // Progress arrives quietly. A turn at this time lets the next heartbeat response report it.
  TimePoint NextDeadline() const;
  // Sends one run of committed entries, none of them after `last`, if the ring has room. Returns
  // whether it sent any.
  bool SendEntries(Index last);

  // Null until the attached applier has reported its store.
  ipc::Port* port() const { return ready_ ? context_.ports.applier : nullptr; }
  Index sent() const { return sent_; }
  Index flushed() const { return flushed_; }
  uint64_t store_format() const { return store_format_; }
  // The store is older than the log's first entry, so only a snapshot can help it.
  bool needs_snapshot() const { return ready_ && sent_ < log_.snapshot_index(); }
  // Replaying after a restart does not count: clients wait for that rather than fail.
  bool overloaded() const {
    const Index commit = log_.commit();
    return !replaying() && (commit > applied_ + kUnappliedMax ||
                            log_.sizes().Between(applied_, commit) >= kUnappliedBytesMax);
  }
  Wait wait() const;

  // 0 while replaying.
  Index applied() const { return replaying() ? Index{0} : applied_; }
  // How long ago the oldest unapplied entry was committed. Zero while replaying.
  Duration lag() const {
    return commits_.empty() ? Duration::zero() : context_.now() - commits_.front().time;
  }
  bool lagging() const { return lag() > kLagMax; }
  // Whether the applier has spent long on the slices of its present entry.
  bool in_long_entry() const {
    return slicing_since_ && context_.now() - *slicing_since_ > kLagMax;
  }

 private:
  // The entries up to `last` that follow the previous Commit were committed at about `time`.
  struct Commit {
    Index last{};
    TimePoint time;
  };

  bool replaying() const { return !ready_ || applied_ < replay_to_; }
  void TimeCommit(Index commit);

  const Context& context_;
  Log& log_;
  bool ready_ = false;
  bool replay_unsent_ = false;
  Index replay_to_{};
  Index sent_{};
  Index applied_{};
  Index flushed_{};
  uint64_t store_format_ = 0;
  uint64_t slices_ = 0;
  std::optional<TimePoint> slicing_since_;  // The first slice of the present entry.
  std::deque<Commit> commits_;              // Of the unapplied entries.
  std::optional<TimePoint> waiting_since_;
  // Progress arrives quietly, so only time during which it was seen not to move counts.
  Duration waited_{};
  Duration last_wait_{};
  TimePoint last_wait_ended_;
};

}  // namespace bulkhead::raft
