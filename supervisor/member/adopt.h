#pragma once

#include <absl/status/status.h>

#include "shared/config/config.h"
#include "supervisor/member/adoption.h"

namespace bulkhead::supervisor {

// Runs an adoption, telling the log and systemd how it goes. CANCELLED if a stop signal is pending.
absl::Status Adopt(const Config& config, data_dir::Adoption& adoption);

}  // namespace bulkhead::supervisor
