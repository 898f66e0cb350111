#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "daemons/proxy/flags/options.h"
#include "shared/base/fd.h"
#include "shared/base/url.h"
#include "shared/discovery/srv.h"

namespace bulkhead::proxy {

// Takes host:port as well as a URL. An error names `flag`.
absl::StatusOr<Url> ParseAddress(const char* flag, const std::string& text, bool secure);
absl::StatusOr<Fd> Listen(const char* flag, const Url& url);
// Fails if `endpoint` is the proxy's own address. It may wait for the network.
absl::Status RefuseLoop(const Url& listen_url, const Url& endpoint);

// From --discovery-srv, or else --endpoints. Never empty. It waits for the network.
absl::StatusOr<std::vector<discovery::Target>> FindEndpoints(const Options& options);

}  // namespace bulkhead::proxy
