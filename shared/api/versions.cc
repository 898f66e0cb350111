#include "shared/api/versions.h"

#include <absl/strings/str_cat.h>

#include "shared/base/version.h"

namespace bulkhead {

const char* EtcdClusterVersion(bool downgraded) {
  return downgraded ? kEtcdDowngradeTarget : kEtcdClusterVersion;
}

std::string EtcdVersionOf(uint64_t minor) { return absl::StrCat("3.", minor, ".0"); }

std::string VersionJson(bool downgraded) {
  const char* cluster = EtcdClusterVersion(downgraded);
  return absl::StrCat(R"({"etcdserver":")", kEtcdVersion, R"(","etcdcluster":")", cluster,
                      R"(","storage":")", cluster, R"("})");
}

}  // namespace bulkhead
