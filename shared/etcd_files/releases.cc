#include "shared/etcd_files/releases.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <map>
#include <vector>

#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead::etcd_files {

absl::Status CheckPeerRelease(std::string_view version, uint32_t minor) {
  // Earlier patches leave a nested transaction's permissions, or its need for space, unchecked.
  static const std::map<uint32_t, uint32_t> kFirstPatches = {{5, 33}, {6, 14}, {7, 1}};
  const std::vector<absl::string_view> parts =
      absl::StrSplit(ToAbsl(version), absl::ByAnyChar(".-+"));
  uint32_t own_minor = 0;
  uint32_t patch = 0;
  const std::string runs = "it runs etcd " + Quote(version);
  if (parts.size() < 3 || parts[0] != "3" || !absl::SimpleAtoi(parts[1], &own_minor) ||
      !absl::SimpleAtoi(parts[2], &patch) || !kFirstPatches.contains(own_minor)) {
    return absl::FailedPreconditionError(
        runs + ", but only 3.5, 3.6 and 3.7 can share a cluster with Bulkhead");
  }
  if (patch < kFirstPatches.at(own_minor)) {
    return absl::FailedPreconditionError(
        absl::StrCat(runs, ", which applies some transactions differently: upgrade it to 3.",
                     own_minor, ".", kFirstPatches.at(own_minor), " or later"));
  }
  if (own_minor == minor) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(runs, " in a cluster at version 3.", minor,
                                                    ": finish etcd's upgrade or downgrade first"));
}

logpb::EtcdMode ModeOf(uint32_t minor, int64_t lease_ttl_min, uint64_t learners_max) {
  logpb::EtcdMode mode;
  mode.set_minor(minor);
  mode.set_lease_ttl_min(lease_ttl_min);
  mode.set_learners_max(minor == 5 ? 1 : learners_max);
  return mode;
}

}  // namespace bulkhead::etcd_files
