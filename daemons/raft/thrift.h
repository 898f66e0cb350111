#pragma once

#include <algorithm>

#include "shared/base/time.h"

namespace bulkhead::raft {

// Decides when a leader should involve only the members that a write needs, and let the others hear
// of it later, with more. That pays only while writes come often, and while the few that are asked
// answer soon.
class Thrift {
 public:
  explicit Thrift(Duration lag_max) : lag_max_(lag_max), mean_gap_(lag_max) {}

  bool Pays(TimePoint now) const {
    return mean_gap_ < lag_max_ / 2 && !HasPaused(now) && now >= suspended_until_;
  }

  void OnWrite(TimePoint now) {
    mean_gap_ = HasPaused(now) ? lag_max_ : mean_gap_ + (now - last_write_ - mean_gap_) / kGaps;
    last_write_ = now;
  }

  // The members that were asked first have committed an entry in time, or have not.
  void OnQuorumInTime() { strikes_ = std::max(0, strikes_ - 1); }
  void OnQuorumLate(TimePoint now) {
    strikes_ += kStrikesForLateness;
    if (strikes_ < kStrikesMax) return;
    strikes_ = 0;
    suspended_until_ = now + kSuspension;
  }

 private:
  static constexpr int kGaps = 16;      // The mean is of about so many.
  static constexpr int kPauseLags = 4;  // After such a gap it begins again.
  // Four late in a row suspend it, and so do more than one in four over time.
  static constexpr int kStrikesForLateness = 3;
  static constexpr int kStrikesMax = 12;
  static constexpr Duration kSuspension = std::chrono::seconds(1);

  bool HasPaused(TimePoint now) const { return now - last_write_ > kPauseLags * lag_max_; }

  const Duration lag_max_;
  Duration mean_gap_;
  TimePoint last_write_;
  int strikes_ = 0;
  TimePoint suspended_until_;
};

}  // namespace bulkhead::raft
