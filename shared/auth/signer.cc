#include "shared/auth/signer.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>
#include <jwt/algorithm.hpp>

#include "shared/auth/secret.h"
#include "shared/base/status.h"

namespace bulkhead::auth {
namespace {

using Key = std::shared_ptr<EVP_PKEY>;
using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

struct Method {
  std::string_view name;
  const char* key_type = nullptr;  // OpenSSL's name. Null for HMAC.
  int curve_bits = 0;
  // Null for the methods that cpp-jwt lacks.
  jwt::sign_func_t sign = nullptr;
  jwt::verify_func_t verify = nullptr;
  const char* pss_digest = nullptr;
};

template <typename Algorithm>
constexpr Method Hmac(std::string_view name) {
  return {.name = name, .sign = jwt::HMACSign<Algorithm>::sign};
}

template <typename Algorithm>
constexpr Method Pem(std::string_view name, const char* key_type, int curve_bits = 0) {
  using Scheme = jwt::PEMSign<Algorithm>;
  return {name, key_type, curve_bits, Scheme::sign, Scheme::verify};
}

constexpr std::array kMethods = {
    Hmac<jwt::algo::HS256>("HS256"),
    Hmac<jwt::algo::HS384>("HS384"),
    Hmac<jwt::algo::HS512>("HS512"),
    Pem<jwt::algo::RS256>("RS256", "RSA"),
    Pem<jwt::algo::RS384>("RS384", "RSA"),
    Pem<jwt::algo::RS512>("RS512", "RSA"),
    Pem<jwt::algo::ES256>("ES256", "EC", 256),
    Pem<jwt::algo::ES384>("ES384", "EC", 384),
    Pem<jwt::algo::ES512>("ES512", "EC", 521),
    Method{.name = "PS256", .key_type = "RSA", .pss_digest = "SHA256"},
    Method{.name = "PS384", .key_type = "RSA", .pss_digest = "SHA384"},
    Method{.name = "PS512", .key_type = "RSA", .pss_digest = "SHA512"},
    Method{.name = "EdDSA", .key_type = "ED25519"},
};

jwt::string_view ToJwt(std::string_view text) { return {text.data(), text.size()}; }
const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

absl::Status CannotSign() { return absl::InternalError("bulkhead: the key cannot sign a token"); }

absl::StatusOr<std::string> SignWithLibrary(const Method& method, const std::string& key,
                                            std::string_view data) {
  const auto [signature, error] = method.sign(ToJwt(key), ToJwt(data));
  if (error) return CannotSign();
  return absl::WebSafeBase64Escape(signature);
}

class HmacSigner final : public Signer {
 public:
  HmacSigner(const Method& method, std::string secret)
      : method_(method), secret_(std::move(secret)) {}

  absl::StatusOr<std::string> Sign(std::string_view data) const override {
    return SignWithLibrary(method_, secret_, data);
  }

  // cpp-jwt's own comparison stops at the first difference.
  bool Verify(std::string_view data, std::string_view signature) const override {
    const absl::StatusOr<std::string> expected = Sign(data);
    return expected.ok() && SameSecret(*expected, signature);
  }

 private:
  const Method& method_;
  const std::string secret_;
};

class KeySigner final : public Signer {
 public:
  // `private_pem` is empty if `key` is only a public one.
  KeySigner(const Method& method, Key key, std::string private_pem)
      : method_(method), key_(std::move(key)), private_pem_(std::move(private_pem)) {
    const Bio out(BIO_new(BIO_s_mem()), BIO_free);
    PEM_write_bio_PUBKEY(out.get(), key_.get());
    public_pem_.resize(BIO_ctrl_pending(out.get()));
    BIO_read(out.get(), public_pem_.data(), static_cast<int>(public_pem_.size()));
  }

  absl::StatusOr<std::string> Sign(std::string_view data) const override {
    if (private_pem_.empty())
      return absl::UnknownError("auth: token signing attempted with verify-only key");
    const absl::Cleanup tidy = ERR_clear_error;
    if (method_.sign != nullptr) return SignWithLibrary(method_, private_pem_, data);
    const Context context = Begin(EVP_DigestSignInit_ex, RSA_PSS_SALTLEN_DIGEST);
    std::string signature(EVP_PKEY_get_size(key_.get()), '\0');
    size_t size = signature.size();
    if (!context ||
        EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                       Bytes(data), data.size()) != 1) {
      return CannotSign();
    }
    return absl::WebSafeBase64Escape({signature.data(), size});
  }

  bool Verify(std::string_view data, std::string_view signature) const override {
    // An error left in this thread's queue would be taken for that of a TLS connection.
    const absl::Cleanup tidy = ERR_clear_error;
    std::string decoded;
    if (!absl::WebSafeBase64Unescape(ToAbsl(signature), &decoded) || decoded.empty() ||
        absl::WebSafeBase64Escape(decoded) != signature) {
      return false;
    }
    if (method_.verify != nullptr) {
      const auto [valid, error] = method_.verify(ToJwt(public_pem_), ToJwt(data), ToJwt(signature));
      return valid && !error;
    }
    const Context context = Begin(EVP_DigestVerifyInit_ex, RSA_PSS_SALTLEN_AUTO);
    return context && EVP_DigestVerify(context.get(), Bytes(decoded), decoded.size(), Bytes(data),
                                       data.size()) == 1;
  }

 private:
  // Null on failure.
  Context Begin(decltype(&EVP_DigestSignInit_ex) start, int salt_length) const {
    Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    EVP_PKEY_CTX* options = nullptr;
    bool ok = start(context.get(), &options, method_.pss_digest, nullptr, nullptr, key_.get(),
                    nullptr) == 1;
    if (ok && method_.pss_digest != nullptr) {
      ok = EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) > 0 &&
           EVP_PKEY_CTX_set_rsa_pss_saltlen(options, salt_length) > 0;
    }
    if (!ok) context.reset();
    return context;
  }

  const Method& method_;
  const Key key_;
  const std::string private_pem_;
  std::string public_pem_;
};

Bio Open(const std::string& pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

// Without this, OpenSSL would ask the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Key ReadPrivateKey(const std::string& pem) {
  return {PEM_read_bio_PrivateKey(Open(pem).get(), nullptr, NoPassphrase, nullptr), EVP_PKEY_free};
}

Key ReadPublicKey(const std::string& pem) {
  EVP_PKEY* key = PEM_read_bio_PUBKEY(Open(pem).get(), nullptr, NoPassphrase, nullptr);
  if (key == nullptr) {
    X509* certificate = PEM_read_bio_X509(Open(pem).get(), nullptr, NoPassphrase, nullptr);
    if (certificate != nullptr) key = X509_get_pubkey(certificate);
    X509_free(certificate);
  }
  return {key, EVP_PKEY_free};
}

absl::Status Invalid(const std::string& text) { return absl::InvalidArgumentError(text); }

absl::StatusOr<Key> ChooseKey(const Method& method, const std::string& public_pem,
                              const std::string& private_pem) {
  const absl::Cleanup tidy = ERR_clear_error;
  const Key public_key = ReadPublicKey(public_pem);
  const Key private_key = ReadPrivateKey(private_pem);
  const std::string name(method.name);
  if (!public_pem.empty() && !public_key)
    return Invalid("pub-key holds neither a public key nor a certificate in PEM");
  if (!private_pem.empty() && !private_key)
    return Invalid("priv-key holds no unencrypted private key in PEM");
  if (!public_key && !private_key) return Invalid(name + " needs priv-key, pub-key or both");
  if (public_key && private_key && EVP_PKEY_eq(public_key.get(), private_key.get()) != 1)
    return Invalid("pub-key and priv-key are not a pair");
  const Key& key = private_key ? private_key : public_key;
  if (EVP_PKEY_is_a(key.get(), method.key_type) != 1)
    return Invalid(absl::StrCat(name, " needs a key of type ", method.key_type));
  if (method.curve_bits != 0 && EVP_PKEY_get_bits(key.get()) != method.curve_bits)
    return Invalid(absl::StrCat(name, " needs a key on the curve P-", method.curve_bits));
  return key;
}

}  // namespace

absl::StatusOr<std::unique_ptr<const Signer>> Signer::Make(std::string_view method,
                                                           const std::string& public_key,
                                                           const std::string& private_key) {
  const auto* const found = std::ranges::find(kMethods, method, &Method::name);
  if (found == kMethods.end()) {
    std::string text = "sign-method must be one of";
    for (const Method& known : kMethods) absl::StrAppend(&text, " ", ToAbsl(known.name));
    return Invalid(text);
  }
  std::unique_ptr<const Signer> signer;
  if (found->key_type == nullptr) {
    if (private_key.empty()) return Invalid(std::string(method) + " needs a secret in priv-key");
    signer = std::make_unique<HmacSigner>(*found, private_key);
  } else {
    absl::StatusOr<Key> key = ChooseKey(*found, public_key, private_key);
    RETURN_IF_ERROR(key.status());
    signer = std::make_unique<KeySigner>(*found, *std::move(key), private_key);
  }
  if (!private_key.empty() && !signer->Sign("trial").ok())
    return Invalid("priv-key is too short for " + std::string(method));
  return signer;
}

}  // namespace bulkhead::auth
