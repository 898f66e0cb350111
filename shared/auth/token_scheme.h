#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/auth/jwt.h"
#include "shared/base/time.h"

namespace bulkhead::auth {

// The kind of token that --auth-token asks for. With neither kind, only certificates identify.
struct TokenScheme {
  // Reads and checks the key files too. An error says what is wrong, and quotes no key.
  static absl::StatusOr<TokenScheme> Load(std::string_view flag);

  bool simple = false;
  std::optional<Jwt> jwt;
  Duration jwt_ttl = std::chrono::minutes(5);
  // Options that mean nothing for this kind.
  std::vector<std::string> ignored;
};

}  // namespace bulkhead::auth
