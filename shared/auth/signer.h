#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

namespace bulkhead::auth {

// One of JWT's signing methods, with its keys. Signatures are in unpadded base64url.
class Signer {
 public:
  // Each key is a file's contents, and may be empty. Both are PEM, except that an HMAC method takes
  // `private_key` as its secret.
  static absl::StatusOr<std::unique_ptr<const Signer>> Make(std::string_view method,
                                                            const std::string& public_key,
                                                            const std::string& private_key);
  virtual ~Signer() = default;

  // Fails if there is only a public key.
  virtual absl::StatusOr<std::string> Sign(std::string_view data) const = 0;
  virtual bool Verify(std::string_view data, std::string_view signature) const = 0;
};

}  // namespace bulkhead::auth
