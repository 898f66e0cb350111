#pragma once

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"
#include "shared/net/http.h"

namespace bulkhead::frontend {

// Serves /health, /livez, /readyz and /version, and gives /v3/ to `gateway` unless that is null.
net::HttpService MakeHealthRoutes(EventLoop& loop, const Config& config, const MemberState& member,
                                  RequestTable& requests, net::HttpService gateway);

}  // namespace bulkhead::frontend
