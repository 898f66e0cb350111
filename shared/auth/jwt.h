#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/auth/signer.h"

namespace bulkhead::auth {

// Times are in seconds since 1970.
struct Claims {
  bool ValidAt(double now) const { return now >= not_before && now < expiry; }

  std::string username;
  uint64_t revision = 0;        // Of the users and roles, when the token was issued.
  std::string password_digest;  // See PasswordDigest. etcd's tokens have none.
  double not_before = 0;
  double expiry = std::numeric_limits<double>::infinity();
};

// Issues and reads JSON Web Tokens of one signing method.
class Jwt {
 public:
  Jwt(std::string method, std::shared_ptr<const Signer> signer)
      : method_(std::move(method)), signer_(std::move(signer)) {}

  absl::StatusOr<std::string> Issue(const std::string& username, uint64_t revision, int64_t expiry,
                                    std::string_view password_digest) const;
  // The claims of a token that our key has signed, whether or not they are valid now.
  std::optional<Claims> Read(std::string_view token) const;

 private:
  std::string method_;
  std::shared_ptr<const Signer> signer_;
};

}  // namespace bulkhead::auth
