#include "shared/net/refusals.h"

#include "shared/base/log.h"
#include "shared/base/time.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::net {
namespace {

constexpr Duration kWarningInterval = std::chrono::seconds(10);

const metrics::Family<metrics::Counter> kRefusals(
    "bulkhead_refusals_total", "Requests and connections refused, by the bound that they met.",
    {"bound"});

}  // namespace

absl::Status Refusal(std::string_view bound, absl::Status status) {
  kRefusals.With({bound}).Add();
  thread_local TimePoint next_warning;
  if (const TimePoint now = Clock::now(); now >= next_warning) {
    next_warning = now + kWarningInterval;
    log::Warn("refused a client that met a bound", {{"bound", bound}, {"error", status}});
  }
  return status;
}

absl::Status HalfSent() {
  return Refusal("half_sent", absl::UnavailableError(
                                  "bulkhead: the rest of the request did not arrive in time"));
}

}  // namespace bulkhead::net
