#pragma once

#include <string>
#include <vector>

#include "shared/loop/event_loop.h"
#include "shared/net/call.h"
#include "shared/net/http.h"

namespace bulkhead::gateway {

// Serves the JSON routes of every method in `methods` (which must outlive it); any other path gets
// the gateway's 404.
net::HttpService MakeJsonService(EventLoop& loop, const net::MethodTable& methods,
                                 size_t message_bytes_max);

// Wraps `inner` with CORS and the Host check.
net::HttpService WithAccessControl(std::vector<std::string> cors,
                                   std::vector<std::string> host_whitelist, net::HttpService inner);

}  // namespace bulkhead::gateway
