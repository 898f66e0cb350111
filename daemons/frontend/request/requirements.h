#pragma once

#include <string_view>

#include "daemons/frontend/request/call_context.h"

namespace bulkhead::frontend {

// Puts the RPC at `path` behind what it requires of a caller while auth is on. An RPC that the
// table in requirements.cc lacks is refused to everyone, always.
HandlerFactory WithRequirement(const CallContext& context, std::string_view path,
                               HandlerFactory factory);

}  // namespace bulkhead::frontend
