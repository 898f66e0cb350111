#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Secrets, and the simple token that is made of one.
namespace bulkhead::auth {

// SHA-256. The log and the store hold only this of a token, so neither can be used to log in.
std::string Digest(std::string_view secret);
// Takes a time that does not depend on where the two differ.
bool SameSecret(std::string_view left, std::string_view right);

// "<secret>.<index of the log entry that issued it>".
struct SimpleToken {
  // 16 random letters.
  static std::string NewSecret();
  // The result points into `text`.
  static std::optional<SimpleToken> Parse(std::string_view text);
  std::string ToString() const;

  std::string_view secret;
  uint64_t index = 0;
};

}  // namespace bulkhead::auth
