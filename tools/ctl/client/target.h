#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "shared/base/url.h"
#include "shared/dial/credentials.h"
#include "tools/ctl/cli/connection_flags.h"

namespace bulkhead::ctl {

// The connection flags once resolved: a cluster's endpoints, and our credentials.
struct Target {
  // Looks up --discovery-srv, reads the TLS files, and asks for a password that was not given.
  static absl::StatusOr<Target> Resolve(const ConnectionFlags& flags);

  absl::Status LoadCredentials();
  // The same, with one endpoint.
  Target At(const std::string& endpoint) const;
  // Without a scheme, any TLS flag asks for TLS.
  absl::StatusOr<Url> UrlOf(const std::string& endpoint) const;

  // With the endpoints found, and with the user's name and password apart.
  ConnectionFlags flags;
  // Absent unless TLS is known to be needed: reading the system's authorities takes 50 ms.
  std::optional<dial::Credentials> credentials;
  std::string server_name;  // The name that certificates must have, if not the endpoint's host.
};

}  // namespace bulkhead::ctl
