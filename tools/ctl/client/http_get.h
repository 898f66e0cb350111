#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <string_view>

#include "tools/ctl/client/target.h"

namespace bulkhead::ctl {

struct HttpReply {
  int status = 0;
  std::string body;
};

// Takes up to --command-timeout. The expiry is set even if the server's certificate is refused.
absl::StatusOr<HttpReply> HttpGet(const Target& target, const std::string& endpoint,
                                  std::string_view path,
                                  std::optional<absl::Time>* certificate_expiry = nullptr);

// Fails unless the status is 200.
absl::StatusOr<std::string> BodyOf(absl::StatusOr<HttpReply> reply);

}  // namespace bulkhead::ctl
