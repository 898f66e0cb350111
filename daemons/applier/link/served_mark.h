#pragma once

#include <atomic>
#include <cstdint>

namespace bulkhead::applier {

// The last entry that any applier process has applied since the member started. A restarted applier
// serves nothing until it reaches this entry, so clients never see the store go backwards. The mark
// lies in memory that outlives every daemon, because the flushed store and the log's commit index
// both lag behind it.
//
// It need not outlive the member: after a start, the front ends serve no client until they have put
// an entry through the log.
struct ServedMark {
  void Raise(uint64_t applied_index, uint64_t applied_term) {
    if (applied_index <= index.load(std::memory_order_relaxed)) return;
    // A kill between the two stores leaves a pair that matches no log, which Raft ignores.
    term.store(applied_term, std::memory_order_relaxed);
    index.store(applied_index, std::memory_order_release);
  }

  std::atomic<uint64_t> index;
  std::atomic<uint64_t> term;
};

}  // namespace bulkhead::applier
