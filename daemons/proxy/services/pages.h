#pragma once

#include "daemons/proxy/upstream/upstream.h"
#include "shared/net/http.h"

namespace bulkhead::proxy {

// Serves /health, /proxy/health, /metrics (a member's) and /proxy/metrics (the proxy's own). Other
// paths go to `next`, which may be null.
net::HttpService WithPages(Upstream& upstream, net::HttpService next);

}  // namespace bulkhead::proxy
