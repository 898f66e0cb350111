#pragma once

#include "daemons/frontend/backend/requests.h"
#include "shared/net/http.h"

namespace bulkhead::frontend {

// Serves /health, /livez, /readyz and /version, and gives /v3/ to `gateway` unless that is null.
net::HttpService MakeHealthRoutes(Backend& backend, net::HttpService gateway);

}  // namespace bulkhead::frontend
