#include "daemons/applier/mending/rules.h"

#include <absl/strings/str_cat.h>

namespace bulkhead::applier::mending {

const metrics::Gauge in_progress(
    "bulkhead_store_mending",
    "Whether this member waits to set its store aside, or is building a new one.");
const metrics::Gauge holds_set_aside(
    "bulkhead_store_set_aside", "Whether this member holds a store that it replaced this week.");

std::string ObjectionOf(const Config& config, const StoreDirectory& directory) {
  if (!config.mend_store) return "--mend-store is off";
  if (config.force_new_cluster) return "--force-new-cluster is on";
  if (!directory.HoldsSetAside(kProbation)) return {};
  return absl::StrCat("it has been rebuilt once already this week: check the disk and the memory, ",
                      "and then remove ", config.store_dir, "/set-aside to allow another try");
}

std::string ObjectionOf(const ipc::Role& role) {
  return role.voters >= 3 || role.is_learner != 0 ? "" : "no majority can exist without it";
}

absl::Status GiveUp(std::string_view damage, const std::string& objection) {
  return absl::DataLossError(
      absl::StrCat(ToAbsl(damage), "; the member will not rebuild its store, because ", objection));
}

}  // namespace bulkhead::applier::mending
