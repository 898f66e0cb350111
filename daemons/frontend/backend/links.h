#pragma once

#include "shared/ipc/port.h"

namespace bulkhead::frontend {

// The rings to this member's other daemons. Each is null while its daemon is down.
struct Links {
  ipc::Port* raft = nullptr;
  ipc::Port* applier = nullptr;
};

}  // namespace bulkhead::frontend
