#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "shared/base/url.h"
#include "shared/discovery/options.h"
#include "shared/discovery/resolver.h"

namespace bulkhead::discovery {

// The URLs in a domain's SRV records for `service`, which is "etcd-server" or "etcd-client": https
// from _SERVICE-ssl[-NAME]._tcp, then http from _SERVICE[-NAME]._tcp. Finding none is NOT_FOUND.
// If either lookup fails so does this, since half a list would mislead.
absl::StatusOr<std::vector<Url>> LookUpService(Resolver& resolver, const std::string& service,
                                               const std::string& name, const std::string& domain);

struct Target {
  Url url;
  uint16_t priority = 0;
  uint16_t weight = 0;
};

// The same as LookUpService, with each record's priority and weight.
absl::StatusOr<std::vector<Target>> LookUpTargets(Resolver& resolver, const std::string& service,
                                                  const std::string& name,
                                                  const std::string& domain);

// One member for each record. The job's own member has its name, and the others are named by
// numbers.
absl::StatusOr<Members> FindMembersInDns(const Job& job);

}  // namespace bulkhead::discovery
