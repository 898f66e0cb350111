#include "shared/auth/password.h"

#include <crypt.h>
#include <openssl/crypto.h>

#include <array>
#include <memory>

#include "shared/auth/secret.h"
#include "shared/base/check.h"

namespace bulkhead::auth {
namespace {

bool HasZeroByte(std::string_view text) { return text.find('\0') != std::string_view::npos; }

// Empty on failure. The library stops at a zero byte, so "secret\0x" would pass for "secret".
std::string Crypt(std::string_view password, const char* setting) {
  if (HasZeroByte(password)) return {};
  const auto data = std::make_unique<crypt_data>();
  password.copy(data->input, kPasswordBytesMax);
  const char* const result = crypt_rn(data->input, setting, data.get(), sizeof(crypt_data));
  std::string hash = result == nullptr ? "" : result;
  OPENSSL_cleanse(data->input, kPasswordBytesMax);
  return hash;
}

}  // namespace

absl::Status ValidatePassword(std::string_view password) {
  if (password.size() > kPasswordBytesMax)
    return absl::UnknownError("bcrypt: password length exceeds 72 bytes");
  if (HasZeroByte(password))
    return absl::InvalidArgumentError("bulkhead: a password cannot contain a zero byte");
  return absl::OkStatus();
}

std::string HashPassword(std::string_view password, uint64_t cost, std::string_view seed) {
  if (!IsCost(cost)) cost = kDefaultCost;
  const std::string salt = Digest(seed);
  std::array<char, CRYPT_GENSALT_OUTPUT_SIZE> setting{};
  CHECK(crypt_gensalt_rn("$2a$", cost, seed.empty() ? nullptr : salt.data(),
                         static_cast<int>(salt.size()), setting.data(),
                         static_cast<int>(setting.size())) != nullptr);
  return Crypt(password, setting.data());
}

bool PasswordMatches(std::string_view password, const std::string& hash) {
  // A client may supply the hash, and the library also knows far weaker kinds.
  return hash.starts_with("$2") && SameSecret(Crypt(password, hash.c_str()), hash);
}

std::string PasswordDigest(std::string_view hash) {
  constexpr size_t kBytes = 12;
  return Digest(hash).substr(0, kBytes);
}

}  // namespace bulkhead::auth
