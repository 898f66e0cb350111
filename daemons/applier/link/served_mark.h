#pragma once

#include <atomic>
#include <cstdint>

namespace bulkhead::applier {

// The last entry that any applier has applied since the member started. It lies in memory that
// outlives every daemon, because the store and the log's commit index both lag behind it.
//
// It need not outlive the member: after a start, the front ends serve nobody until they have put an
// entry through the log.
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
