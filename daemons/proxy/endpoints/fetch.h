#pragma once

#include <absl/status/statusor.h>
#include <sys/socket.h>

#include <string>
#include <vector>

#include "shared/base/url.h"
#include "shared/dial/credentials.h"

// The proxy's few connections that are not gRPC. Each function blocks, for some seconds at most.
namespace bulkhead::proxy {

struct SocketAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t size = 0;
};

// Empty if there is none. It does not wait if the host is an IP address.
std::vector<SocketAddress> AddressesOf(const Url& url);

// Whether the server has a trusted certificate for one of `names`.
absl::Status CheckServer(const Url& url, const dial::TlsOptions& tls,
                         const std::vector<std::string>& names);

// The body of a 200 answer to a GET.
absl::StatusOr<std::string> Fetch(const Url& url, const dial::TlsOptions& tls,
                                  const std::string& path);

}  // namespace bulkhead::proxy
