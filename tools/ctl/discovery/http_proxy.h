#pragma once

#include <optional>
#include <string>

#include "shared/base/url.h"

namespace bulkhead::ctl {

// The URL of the proxy through which etcd would reach this endpoint. Whatever the endpoint's
// scheme, that is HTTPS_PROXY, unless NO_PROXY lists the host or it is on loopback. Either variable
// may be in lower case.
std::optional<std::string> ProxyFor(const Url& endpoint);

}  // namespace bulkhead::ctl
