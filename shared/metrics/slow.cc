#include "shared/metrics/slow.h"

#include <absl/time/time.h>

#include <utility>

namespace bulkhead::metrics {

std::optional<uint64_t> Throttle::Admit(TimePoint now) {
  if (now >= period_ends_) {
    period_ends_ = now + kPeriod;
    admitted_ = 0;
  }
  if (admitted_ == kBurst) {
    ++suppressed_;
    return std::nullopt;
  }
  ++admitted_;
  return std::exchange(suppressed_, 0);
}

std::string DurationText(Duration duration) {
  return absl::FormatDuration(absl::FromChrono(duration));
}

}  // namespace bulkhead::metrics
