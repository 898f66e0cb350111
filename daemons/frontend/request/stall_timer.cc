#include "daemons/frontend/request/stall_timer.h"

#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

constexpr int kChecksPerPatience = 12;

}  // namespace

void StallTimer::Start() {
  unsent_bytes_ = call_.UnsentBytes();
  moved_at_ = loop_.now();
  timer_.StartAfter(patience_ / kChecksPerPatience);
}

void StallTimer::Check() {
  if (call_.UnsentBytes() != unsent_bytes_) return Start();
  if (loop_.now() - moved_at_ < patience_) return timer_.StartAfter(patience_ / kChecksPerPatience);
  call_.Finish(net::Refusal(
      "stalled", absl::UnavailableError(
                     "bulkhead: the client stopped reading the response for too long; ask again")));
}

}  // namespace bulkhead::frontend
