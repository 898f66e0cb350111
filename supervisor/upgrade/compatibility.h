#pragma once

#include <absl/status/status.h>

#include "shared/control/protocol.h"

namespace bulkhead::supervisor {

// Whether `next` may take the place of `running` in a live member. Even a newer file format is
// refused: once it had been written, there would be no way back to the build that worked.
absl::Status CheckCompatible(const control::Build& running, const control::Build& next);

}  // namespace bulkhead::supervisor
