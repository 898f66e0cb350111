#include "shared/etcd_files/releases.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "shared/api/versions.h"
#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/etcd_files/database.h"

namespace bulkhead::etcd_files {
namespace {

// Earlier patches leave a nested transaction's permissions, or its need for space, unchecked.
const std::map<uint32_t, uint32_t> kFirstPatches = {{5, 33}, {6, 14}, {7, 1}};
constexpr const char* kModeField = "bulkheadEtcdMode";

}  // namespace

bool CanShareCluster(uint32_t minor) { return kFirstPatches.contains(minor); }

absl::Status CheckPeerRelease(std::string_view version, uint32_t minor) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(ToAbsl(version), absl::ByAnyChar(".-+"));
  uint32_t own_minor = 0;
  uint32_t patch = 0;
  const std::string runs = "it runs etcd " + Quote(version);
  if (parts.size() < 3 || parts[0] != "3" || !absl::SimpleAtoi(parts[1], &own_minor) ||
      !absl::SimpleAtoi(parts[2], &patch) || !CanShareCluster(own_minor)) {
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

PeerVersions PeerVersions::Parse(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto text_of = [&json](const char* name) {
    const auto found = json.find(name);
    return found != json.end() && found->is_string() ? found->get<std::string>() : "";
  };
  PeerVersions versions{.server = text_of("etcdserver"), .minor = MinorOf(text_of("etcdcluster"))};
  // Until every founder has started, the cluster has no version, or 3.0.
  if (versions.minor == 0) versions.minor = MinorOf(versions.server);
  std::string bytes;
  if (logpb::EtcdMode mode; absl::Base64Unescape(text_of(kModeField), &bytes) &&
                            mode.ParseFromString(bytes) && mode.minor() != 0) {
    versions.mode = mode;
  }
  return versions;
}

std::string PeerVersions::JsonOf(const logpb::EtcdMode& mode) {
  const std::string version = EtcdVersionOf(mode.minor());
  return nlohmann::ordered_json({{"etcdserver", version},
                                 {"etcdcluster", version},
                                 {kModeField, absl::Base64Escape(mode.SerializeAsString())}})
      .dump();
}

logpb::EtcdMode ModeOf(uint32_t minor, int64_t lease_ttl_min, uint64_t learners_max) {
  logpb::EtcdMode mode;
  mode.set_minor(minor);
  mode.set_lease_ttl_min(lease_ttl_min);
  mode.set_learners_max(minor == 5 ? 1 : learners_max);
  return mode;
}

}  // namespace bulkhead::etcd_files
