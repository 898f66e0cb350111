#include "daemons/applier/leader/auto_compaction.h"

#include <algorithm>

namespace bulkhead::applier {
namespace {

constexpr Duration kRevisionModeInterval = std::chrono::minutes(5);
constexpr Duration kPeriodicIntervalMax = std::chrono::hours(1);
// Longer than any member runs, and short enough to add to a time.
constexpr Duration kPeriodMax = std::chrono::years(100);
constexpr int kSamplesPerInterval = 10;

}  // namespace

AutoCompaction::AutoCompaction(const Config& config, TimePoint now)
    : period_(std::min(config.auto_compaction_period, kPeriodMax)),
      revisions_(config.auto_compaction_revisions),
      interval_(revisions_ > 0 ? kRevisionModeInterval : std::min(period_, kPeriodicIntervalMax)),
      next_compaction_(now + interval_),
      next_sample_(now) {}

AutoCompaction::Decision AutoCompaction::Tick(TimePoint now, bool leading, int64_t revision,
                                              int64_t compact_revision) {
  Decision decision;
  int64_t target = 0;
  TimePoint due = next_compaction_;
  if (revisions_ > 0) {
    target = revision - revisions_;
  } else if (period_ > Duration::zero()) {
    decision.wake_at = TakeSample(now, revision, compact_revision);
    if (!samples_.empty()) {
      target = samples_.front().revision;
      due = std::max(due, samples_.front().time + period_);
    }
  }
  if (!leading || target <= std::max<int64_t>(compact_revision, 0)) return decision;
  if (now >= due) {
    decision.compact_to = target;
    // If the proposal is lost, this is also when it is made again.
    due = next_compaction_ = now + interval_;
  }
  decision.wake_at = std::min(decision.wake_at, due);
  return decision;
}

TimePoint AutoCompaction::TakeSample(TimePoint now, int64_t revision, int64_t compact_revision) {
  while (!samples_.empty() && (samples_.front().revision <= compact_revision ||
                               (samples_.size() > 1 && samples_[1].time + period_ <= now))) {
    samples_.pop_front();
  }
  if (revision <= (samples_.empty() ? compact_revision : samples_.back().revision)) {
    return TimePoint::max();
  }
  if (now < next_sample_) return next_sample_;
  samples_.push_back({now, revision});
  next_sample_ = now + interval_ / kSamplesPerInterval;
  return TimePoint::max();
}

}  // namespace bulkhead::applier
