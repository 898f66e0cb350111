#pragma once

#include <absl/status/status.h>

#include <string>

#include "daemons/applier/store/store_directory.h"
#include "shared/config/config.h"
#include "shared/ipc/messages.h"
#include "shared/metrics/metrics.h"

// When a member may rebuild its own store.
namespace bulkhead::applier::mending {

// A store that was set aside is kept this long. A second fault meanwhile suggests a bad disk or bad
// memory, which another rebuild would only hide.
inline constexpr std::chrono::hours kProbation{7 * 24};

extern const metrics::Gauge in_progress;
extern const metrics::Gauge holds_set_aside;

// Empty if nothing in the member's settings or files forbids it.
std::string ObjectionOf(const Config& config, const StoreDirectory& directory);
// Empty if the other voters are enough to be a majority.
std::string ObjectionOf(const ipc::Role& role);

// The error with which a member stops rather than mend the damage.
absl::Status GiveUp(std::string_view damage, const std::string& objection);

}  // namespace bulkhead::applier::mending
