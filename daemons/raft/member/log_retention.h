#pragma once

#include <optional>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"
#include "daemons/raft/member/log_readers.h"
#include "daemons/raft/member/snapshot_sender.h"

namespace bulkhead::raft {

// The most that is kept of --snapshot-catchup-entries.
inline constexpr uint64_t kCatchUpBytesMax = 256 << 20;
// How much may be appended while a follower that is catching up keeps old entries on disk.
inline constexpr uint64_t kHeldBackBytesMax = uint64_t{4} << 30;

// Decides which entries the log may forget: from the disk, and from memory.
class LogRetention {
 public:
  LogRetention(const Context& context, const ApplierLink& applier, const SnapshotSender& snapshots,
               LogReaders& readers)
      : context_(context),
        log_(context.log),
        applier_(applier),
        snapshots_(snapshots),
        readers_(readers) {}

  // Drops entries that the store has flushed, apart from a margin for followers that lag.
  void TruncatePrefix();
  // Frees the memory of entries that have been sent to the applier and to every live follower.
  void EvictSent();

 private:
  // Followers that are catching up will need the entries after the result.
  Index NeededAfter() const;

  const Context& context_;
  Log& log_;
  const ApplierLink& applier_;
  const SnapshotSender& snapshots_;
  LogReaders& readers_;
  std::optional<uint64_t> held_back_from_;  // In bytes appended.
};

}  // namespace bulkhead::raft
