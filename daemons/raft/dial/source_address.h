#pragma once

#include <optional>

#include "shared/config/config.h"
#include "shared/net/resolver.h"

namespace bulkhead::raft {

// Where peer links come from under the feature gate SetMemberLocalAddr: the first advertised peer
// URL whose host is an IP address, other than a loopback or unspecified one. Logs what it finds.
std::optional<net::IpAddress> SourceAddress(const Config& config);

}  // namespace bulkhead::raft
