#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "shared/base/fd.h"
#include "shared/base/url.h"

// Non-blocking listening sockets. Each waits a moment for an address that is in use.
namespace bulkhead {

absl::StatusOr<Fd> ListenOnTcp(const Url& url, bool reuse_port);
absl::StatusOr<Fd> ListenOnUnix(const std::string& path);

}  // namespace bulkhead
