#pragma once

#include <optional>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/recovery.h"

namespace bulkhead::raft {

// Past this many committed entries that wait to be applied, proposals are refused, as in etcd.
inline constexpr uint64_t kUnappliedMax = 5000;
inline constexpr uint64_t kUnappliedBytesMax = 256 << 20;  // Likewise.

// Feeds committed entries to the applier, and follows its progress.
class ApplierLink {
 public:
  explicit ApplierLink(const Context& context) : context_(context), log_(context.log) {}

  void OnDetach();
  // The applier has started, or has installed a snapshot. The log must have adopted the store.
  void OnStore(const StoreSummary& store);
  void OnProgress(const ipc::ApplyProgress& progress);

  // Sends as much as the ring takes. The rest waits in the log.
  void Send();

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

 private:
  bool replaying() const { return !ready_ || applied_ < replay_to_; }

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
  std::optional<TimePoint> waiting_since_;
  // Progress arrives quietly, so only time during which it was seen not to move counts.
  Duration waited_{};
  Duration last_wait_{};
  TimePoint last_wait_ended_;
};

}  // namespace bulkhead::raft
