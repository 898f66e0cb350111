#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "shared/base/time.h"
#include "shared/config/config.h"

namespace bulkhead::applier {

// Decides when to compact under --auto-compaction-retention. Followers keep track too, so that a
// new leader need not wait out a whole period. Once all is compacted, it asks for no wake-up.
class AutoCompaction {
 public:
  struct Decision {
    std::optional<int64_t> compact_to;
    TimePoint wake_at = TimePoint::max();
  };

  AutoCompaction(const Config& config, TimePoint now);

  Decision Tick(TimePoint now, bool leading, int64_t revision, int64_t compact_revision);

 private:
  // The store was at least at `revision` by `time`.
  struct Sample {
    TimePoint time;
    int64_t revision;
  };

  // Returns when the next sample is wanted.
  TimePoint TakeSample(TimePoint now, int64_t revision, int64_t compact_revision);

  const Duration period_;
  const int64_t revisions_;
  const Duration interval_;
  TimePoint next_compaction_;
  TimePoint next_sample_;
  // Revisions that are not yet compacted. Only the first sample may be older than the retention
  // period. There are ten for each interval.
  std::deque<Sample> samples_;
};

}  // namespace bulkhead::applier
