#include "daemons/frontend/backend/pacer.h"

#include <algorithm>
#include <utility>

namespace bulkhead::frontend {

void Pacer::OnRequest(Connection& connection, size_t open, TimePoint now) {
  Advance(now);
  ++requests_;
  if (connection.epoch != epoch_) connection = {.epoch = epoch_};
  if (open <= connection.open_max) return;
  callers_ += static_cast<int64_t>(open - std::exchange(connection.open_max, open));
}

Duration Pacer::DelayAt(TimePoint now) {
  Advance(now);
  return delay_;
}

void Pacer::Advance(TimePoint now) {
  if (now < epoch_ + kEpoch) return;
  delay_ = {};
  if (requests_ > 0) {
    const Duration between_requests = (now - epoch_) / requests_;
    const Duration delay = std::min(delay_max_, between_requests * callers_ / kDelaysPerRound);
    if (delay >= between_requests * kRequestsPerDelayMin) delay_ = delay;
  }
  epoch_ = now;
  requests_ = callers_ = 0;
}

}  // namespace bulkhead::frontend
