#pragma once

#include <string_view>

#include "daemons/frontend/request/call_context.h"

namespace bulkhead::frontend {

// Puts the RPC at `path` behind what it requires of a caller while auth is on. An RPC that the
// table in requirements.cc lacks is refused to everyone, always.
HandlerFactory WithRequirement(const CallContext& context, std::string_view path,
                               HandlerFactory factory);

// What a new call to the RPC at `path` gets while this member's data differs from the majority's.
// OK for the few RPCs that are still served.
absl::Status RefusalWhileDiverged(std::string_view path);

}  // namespace bulkhead::frontend
