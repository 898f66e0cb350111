#pragma once

#include <absl/status/status.h>

#include "supervisor/settings/settings.h"

// Checks of the flags that tell a new member how to find its cluster.
namespace bulkhead::supervisor {

// Whether a member has started in the data directory, or been restored there.
bool HasMember(const Config& config);

// Checks the --discovery-* flags together, and puts them in the form that the lookups take.
absl::Status ResolveDiscovery(Settings& settings);

// What must hold before a member with no log creates anything.
absl::Status CheckFirstStart(const Settings& settings);

}  // namespace bulkhead::supervisor
