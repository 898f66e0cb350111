#include "shared/config/initial_cluster.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace bulkhead {

absl::Status CheckInitialCluster(const Config& config) {
  const std::string name = absl::StrCat("\"", absl::Utf8SafeCHexEscape(config.name), "\"");
  const auto self = config.initial_cluster.find(config.name);
  if (self == config.initial_cluster.end()) {
    return absl::FailedPreconditionError(
        absl::StrCat("couldn't find local name ", name, " in --initial-cluster"));
  }
  if (self->second != config.initial_advertise_peer_urls) {
    return absl::FailedPreconditionError(
        absl::StrCat("--initial-cluster gives ", name, " the URLs ",
                     absl::StrJoin(self->second, ","), " but --initial-advertise-peer-urls is ",
                     absl::StrJoin(config.initial_advertise_peer_urls, ",")));
  }
  return absl::OkStatus();
}

}  // namespace bulkhead
