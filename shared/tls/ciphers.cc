#include "shared/tls/ciphers.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>

#include "shared/base/status.h"

namespace bulkhead::tls {
namespace {

enum class Use : uint8_t { kByDefault, kIfNamed, kTls13, kNever };

struct Suite {
  std::string_view name;
  Use use;
};

// Best first. OpenSSL knows them by these standard names too.
constexpr auto kSuites = std::to_array<Suite>({
    {"TLS_AES_128_GCM_SHA256", Use::kTls13},
    {"TLS_AES_256_GCM_SHA384", Use::kTls13},
    {"TLS_CHACHA20_POLY1305_SHA256", Use::kTls13},
    {"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", Use::kByDefault},
    {"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", Use::kByDefault},
    {"TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", Use::kByDefault},
    {"TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", Use::kByDefault},
    {"TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", Use::kByDefault},
    {"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", Use::kByDefault},
    {"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", Use::kByDefault},
    {"TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA", Use::kByDefault},
    {"TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA", Use::kByDefault},
    {"TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA", Use::kByDefault},
    {"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256", Use::kIfNamed},
    {"TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256", Use::kIfNamed},
    {"TLS_RSA_WITH_AES_128_GCM_SHA256", Use::kIfNamed},
    {"TLS_RSA_WITH_AES_256_GCM_SHA384", Use::kIfNamed},
    {"TLS_RSA_WITH_AES_128_CBC_SHA", Use::kIfNamed},
    {"TLS_RSA_WITH_AES_256_CBC_SHA", Use::kIfNamed},
    {"TLS_RSA_WITH_AES_128_CBC_SHA256", Use::kIfNamed},
    {"TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA", Use::kNever},
    {"TLS_RSA_WITH_3DES_EDE_CBC_SHA", Use::kNever},
    {"TLS_ECDHE_ECDSA_WITH_RC4_128_SHA", Use::kNever},
    {"TLS_ECDHE_RSA_WITH_RC4_128_SHA", Use::kNever},
    {"TLS_RSA_WITH_RC4_128_SHA", Use::kNever},
});

const Suite* Find(std::string_view name) {
  std::string full(name);
  if (name.starts_with("TLS_ECDHE_") && name.ends_with("_POLY1305")) full += "_SHA256";
  const auto found = std::ranges::find(kSuites, full, &Suite::name);
  return found == kSuites.end() ? nullptr : &*found;
}

}  // namespace

absl::StatusOr<std::string> CipherList(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (Find(name) != nullptr) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("unexpected TLS cipher suite \"", absl::CEscape(name), "\""));
  }
  std::vector<std::string> list;
  for (const Suite& suite : kSuites) {
    const bool named = std::ranges::count(names, &suite, Find) > 0;
    if ((suite.use == Use::kByDefault && (named || names.empty())) ||
        (suite.use == Use::kIfNamed && named)) {
      list.emplace_back(OPENSSL_cipher_name(std::string(suite.name).c_str()));
    }
  }
  return absl::StrJoin(list, ":");
}

bool IsBrokenCipher(std::string_view name) {
  const Suite* suite = Find(name);
  return suite != nullptr && suite->use == Use::kNever;
}

absl::StatusOr<int> ParseVersion(std::string_view name) {
  if (name.empty()) return 0;
  if (name == "TLS1.2") return TLS1_2_VERSION;
  if (name == "TLS1.3") return TLS1_3_VERSION;
  return absl::InvalidArgumentError(absl::StrCat(
      "unexpected TLS version \"", absl::CEscape(ToAbsl(name)), "\": it must be TLS1.2 or TLS1.3"));
}

}  // namespace bulkhead::tls
