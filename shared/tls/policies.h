#pragma once

#include "shared/tls/profile.h"

namespace bulkhead::tls {

// Whether a path meets its own policy constraints (RFC 5280, section 6.1). Any policy will do.
bool SatisfiesPolicies(const Path& path);

}  // namespace bulkhead::tls
