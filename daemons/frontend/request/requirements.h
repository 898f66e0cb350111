#pragma once

#include <string_view>

#include "daemons/frontend/request/methods.h"

namespace bulkhead::frontend {

// Puts the RPC at `path` behind what it requires of a caller while auth is on. An RPC that the
// table in requirements.cc lacks is refused to everyone, always.
Methods::Factory WithRequirement(Backend& backend, std::string_view path, Methods::Factory factory);

}  // namespace bulkhead::frontend
