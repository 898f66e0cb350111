#include "daemons/applier/state/cluster_version.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/api/parse.h"
#include "shared/api/versions.h"
#include "shared/base/log.h"
#include "shared/base/version.h"

namespace bulkhead::applier {

void ClusterVersion::Load() {
  state_.Clear();
  store_.ForEachMeta(MetaKey(MetaTag::kVersion),
                     [&](std::string_view /*key*/, std::string_view value) {
                       return ParseMessage(value, state_);
                     });
}

absl::Status ClusterVersion::CheckRunnable(uint32_t level) {
  if (level <= kClusterLevel) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the cluster is at version ", level, ", and Bulkhead ", kVersion, " runs only up to version ",
      kClusterLevel,
      ": install the release that the other members run, or to go back, restore a snapshot into a "
      "new cluster"));
}

absl::Status ClusterVersion::Permits(uint64_t level) const {
  if (level <= std::max<uint32_t>(state_.level(), 1)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("bulkhead: this request needs cluster version ",
                                                    level, "; upgrade every member first"));
}

void ClusterVersion::Raise(uint32_t level) {
  if (level <= state_.level()) return;
  log::Info("raised the cluster version", {{"from", state_.level()}, {"to", level}});
  state_.set_level(level);
  Save();
}

void ClusterVersion::SetDowngrade(bool enabled) {
  state_.set_downgrade_target(enabled ? kEtcdDowngradeTarget : "");
  Save();
}

void ClusterVersion::Save() {
  store_.PutMeta(MetaKey(MetaTag::kVersion), state_.SerializeAsString());
}

}  // namespace bulkhead::applier
