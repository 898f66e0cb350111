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

// Who may send HTTP requests. In either list, "*" allows everything.
struct AccessRules {
  // --cors: the foreign origins whose pages may call.
  std::vector<std::string> cors;
  // --host-whitelist: the hosts that a plain request may name. If it is empty, only browsers are
  // checked, and may name an IP address, localhost, or a host of `own_urls`.
  std::vector<std::string> host_whitelist;
  std::vector<std::string> own_urls;
};

// Wraps `inner` with CORS and the Host check.
net::HttpService WithAccessControl(AccessRules rules, net::HttpService inner);

}  // namespace bulkhead::gateway
