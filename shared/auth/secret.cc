#include "shared/auth/secret.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <charconv>

#include "shared/base/check.h"

namespace bulkhead::auth {
namespace {

constexpr size_t kSecretLetters = 16;
constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

}  // namespace

std::string Digest(std::string_view secret) {
  // Looking the algorithm up costs more than using it.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  CHECK(EVP_Digest(secret.data(), secret.size(), reinterpret_cast<unsigned char*>(digest.data()),
                   nullptr, kSha256, nullptr) == 1);
  return digest;
}

bool SameSecret(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

std::string SimpleToken::NewSecret() {
  std::string secret;
  while (secret.size() < kSecretLetters) {
    unsigned char byte = 0;
    CHECK(RAND_bytes(&byte, 1) == 1);
    // Six bits, and another draw if they name no letter, keep the letters equally likely.
    if (const size_t letter = byte & 63U; letter < kLetters.size()) secret += kLetters[letter];
  }
  return secret;
}

std::optional<SimpleToken> SimpleToken::Parse(std::string_view text) {
  if (text.find('.') != kSecretLetters) return std::nullopt;
  SimpleToken token{.secret = text.substr(0, kSecretLetters)};
  const std::string_view digits = text.substr(kSecretLetters + 1);
  const char* const end = digits.data() + digits.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the end is given.
  const auto [stop, error] = std::from_chars(digits.data(), end, token.index);
  if (error != std::errc() || stop != end || digits.front() == '0') return std::nullopt;
  return token;
}

std::string SimpleToken::ToString() const {
  return std::string(secret) + '.' + std::to_string(index);
}

}  // namespace bulkhead::auth
