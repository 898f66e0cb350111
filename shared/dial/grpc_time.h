#pragma once

#include <grpc/support/time.h>

#include "shared/base/time.h"

namespace bulkhead::dial {

// TimePoint::max() means never.
inline gpr_timespec ToGrpcTime(TimePoint time) {
  if (time == TimePoint::max()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const Duration wait = time - Clock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(wait.count(), GPR_TIMESPAN));
}

}  // namespace bulkhead::dial
