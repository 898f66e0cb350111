#pragma once

#include <string>
#include <vector>

#include "shared/subprocess/subprocess.h"

namespace bulkhead::supervisor {

// The environment for the supervisor's children. It lacks systemd's variables, with which a child
// could speak for the whole service.
inline std::vector<std::string> ChildEnvironment() {
  return subprocess::Environment({"NOTIFY_SOCKET=", "WATCHDOG_USEC=", "WATCHDOG_PID="});
}

}  // namespace bulkhead::supervisor
