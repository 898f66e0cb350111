#pragma once

#include <cstdint>
#include <optional>

#include "shared/ipc/applied_state.h"
#include "shared/ipc/port.h"

namespace bulkhead::frontend {

// The rings to this member's other daemons. Each is null while its daemon is down.
struct Links {
  // Empty if the applier is down, or does not publish it.
  std::optional<ipc::AppliedState::Position> ApplierPosition() const {
    if (applier == nullptr || applied == nullptr) return std::nullopt;
    return applied->Read(applier_session);
  }

  ipc::Port* raft = nullptr;
  ipc::Port* applier = nullptr;
  uint64_t applier_session = 0;
  const ipc::AppliedState* applied = nullptr;  // May be null.
};

}  // namespace bulkhead::frontend
