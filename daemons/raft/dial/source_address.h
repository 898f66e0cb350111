#pragma once

#include <optional>

#include "shared/config/config.h"
#include "shared/net/resolver.h"

namespace bulkhead::raft {

// The local address for connections to peers, under the feature gate SetMemberLocalAddr. It is the
// first IP address among the advertised peer URLs that is neither loopback nor unspecified. Logs
// the result.
std::optional<net::IpAddress> SourceAddress(const Config& config);

}  // namespace bulkhead::raft
