#include "shared/tls/trust.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "shared/base/check.h"
#include "shared/base/status.h"

namespace bulkhead::tls {
namespace {

// Refuses MD5 and SHA-1 signatures, and RSA keys under 1,024 bits, as Go does.
constexpr int kAuthenticationLevel = 1;

void FreeStack(STACK_OF(X509) * stack) { sk_X509_free(stack); }

absl::Status Refusal(const X509* certificate, const std::string& why) {
  return absl::UnauthenticatedError(absl::StrCat(Describe(certificate), " ", why));
}

std::string Explain(int error, const X509* certificate) {
  const auto format = [](absl::Time time) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
  };
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return "has expired: it was valid until " + format(NotAfter(certificate));
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return "is not valid before " + format(NotBefore(certificate));
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "is signed by an unknown authority";
    default:
      return absl::StrCat("is invalid: ", X509_verify_cert_error_string(error));
  }
}

// OpenSSL's own purposes also test the plain key usage, and so refuse certificates that Go takes.
absl::Status CheckUsage(const Chain& chain, Role role) {
  const uint32_t wanted = XKU_ANYEKU | (role == Role::kClient ? XKU_SSL_CLIENT : XKU_SSL_SERVER);
  for (X509* certificate : chain) {
    if ((X509_get_extended_key_usage(certificate) & wanted) != 0) continue;
    return Refusal(certificate, absl::StrCat("lacks the extended key usage ",
                                             role == Role::kClient ? "clientAuth" : "serverAuth"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Trust>> Trust::Make(const TlsConfig& config,
                                                         const Material& material) {
  std::shared_ptr<Trust> trust(new Trust);
  trust->allowed_cns_ = config.allowed_cns;
  trust->allowed_hostnames_ = config.allowed_hostnames;
  trust->store_.reset(X509_STORE_new());
  CHECK(trust->store_ != nullptr);
  if (!material.authorities.empty()) {
    auto authorities = ParseCertificates(material.authorities);
    RETURN_IF_ERROR(authorities.status());
    trust->AddAuthorities(*authorities);
  }
  if (!material.crl.empty()) {
    auto revoked = Revocations::Parse(material.crl);
    RETURN_IF_ERROR(revoked.status());
    trust->revoked_ = *std::move(revoked);
  }
  return trust;
}

// X509_STORE_add_cert would sort the whole store again for each one.
void Trust::AddAuthorities(const std::vector<Certificate>& authorities) {
  STACK_OF(X509_OBJECT)* objects = X509_STORE_get0_objects(store_.get());
  for (X509* authority : Borrow(authorities)) {
    std::string fingerprint(SHA256_DIGEST_LENGTH, '\0');
    CHECK(X509_digest(authority, EVP_sha256(), reinterpret_cast<unsigned char*>(fingerprint.data()),
                      nullptr) == 1);
    if (!fingerprints_.insert(std::move(fingerprint)).second) continue;
    X509_OBJECT* object = X509_OBJECT_new();
    CHECK(object != nullptr && X509_OBJECT_set1_X509(object, authority) == 1);
    CHECK(sk_X509_OBJECT_push(objects, object) > 0);
  }
  sk_X509_OBJECT_sort(objects);
}

bool Trust::HasAllAuthoritiesOf(const Trust& other) const {
  return std::ranges::includes(fingerprints_, other.fingerprints_);
}

absl::Status Trust::Verify(const Chain& chain, Role role, int* x509_error) const {
  int unwanted = 0;
  return VerifyWith(0, chain, role, x509_error == nullptr ? unwanted : *x509_error);
}

absl::Status Trust::VerifyAgain(const Chain& chain, Role role) const {
  int unwanted = 0;
  return VerifyWith(X509_V_FLAG_NO_CHECK_TIME, chain, role, unwanted);
}

absl::Status Trust::VerifyWith(uint64_t flags, const Chain& chain, Role role, int& error) const {
  error = X509_V_ERR_CERT_REJECTED;
  if (chain.empty()) return absl::UnauthenticatedError("no certificate was presented");

  const Owned<STACK_OF(X509), FreeStack> untrusted(sk_X509_new_null());
  for (X509* certificate : chain) sk_X509_push(untrusted.get(), certificate);
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> context(X509_STORE_CTX_new());
  CHECK(X509_STORE_CTX_init(context.get(), store_.get(), chain.front(), untrusted.get()) == 1);
  // Whatever is in the bundle is trusted, a root or not.
  X509_STORE_CTX_set_flags(context.get(), flags | X509_V_FLAG_PARTIAL_CHAIN);
  X509_VERIFY_PARAM_set_auth_level(X509_STORE_CTX_get0_param(context.get()), kAuthenticationLevel);
  if (X509_verify_cert(context.get()) != 1) {
    ERR_clear_error();
    error = X509_STORE_CTX_get_error(context.get());
    const X509* culprit = X509_STORE_CTX_get_current_cert(context.get());
    if (culprit == nullptr) culprit = chain.front();
    return Refusal(culprit, Explain(error, culprit));
  }

  Chain verified;
  const auto* stack = X509_STORE_CTX_get0_chain(context.get());
  for (int i = 0; i < sk_X509_num(stack); ++i) verified.push_back(sk_X509_value(stack, i));
  RETURN_IF_ERROR(CheckUsage(verified, role));
  RETURN_IF_ERROR(CheckNames(chain.front()));
  error = X509_V_ERR_CERT_REVOKED;
  RETURN_IF_ERROR(CheckRevocation(chain));
  error = X509_V_OK;
  return absl::OkStatus();
}

// As in etcd, the list is trusted as the operator's own file, and a serial number alone decides.
absl::Status Trust::CheckRevocation(const Chain& chain) const {
  for (const X509* certificate : chain) {
    if (revoked_.Contains(certificate)) return Refusal(certificate, "is revoked");
  }
  return absl::OkStatus();
}

absl::Status Trust::CheckNames(X509* leaf) const {
  if (!allowed_cns_.empty() && std::ranges::count(allowed_cns_, CommonName(leaf)) == 0) {
    return Refusal(leaf, "has a common name that is not allowed");
  }
  const auto covered = [leaf](const std::string& host) { return IsValidFor(leaf, host); };
  if (!allowed_hostnames_.empty() && std::ranges::none_of(allowed_hostnames_, covered)) {
    return Refusal(leaf, "is not valid for any allowed hostname");
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::tls
