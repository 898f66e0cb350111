#pragma once

#include <cstdint>

#include "daemons/applier/store/host.h"
#include "shared/base/fd.h"

namespace bulkhead::applier {

// Gives freed memory back to the kernel when the process nears its budget. malloc keeps a heap for
// each thread, and the cache's blocks come from all of them, so each would stay at its own peak.
class HeapTrimmer {
 public:
  // `budget` is in addition to what the process has now.
  HeapTrimmer(Host& host, uint64_t budget);

  // Cheap enough for every turn.
  void Tick(TimePoint now);

 private:
  // 0 if the kernel does not say.
  uint64_t AnonymousBytes() const;

  Host& host_;
  const Fd statm_;
  const uint64_t step_;
  const uint64_t threshold_;
  uint64_t after_trim_ = 0;
  TimePoint due_;
};

}  // namespace bulkhead::applier
