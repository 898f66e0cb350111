#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <openssl/x509.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "shared/tls/asn1.h"

// Reading certificates, keys and revocation lists. An error never quotes the input.
namespace bulkhead::tls {

template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};
template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freer<kFree>>;

using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
// The leaf comes first.
using Chain = std::vector<X509*>;

struct Identity {
  std::vector<Certificate> chain;
  Key key;
};

// Each needs at least one item, and refuses a text that was cut short.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(std::string_view pem);
absl::StatusOr<Identity> ParseIdentity(std::string_view cert_pem, std::string_view key_pem);
// `take` gets each list's DER, and says whether it is sound.
absl::Status ForEachPemRevocationList(std::string_view pem,
                                      const std::function<bool(std::string_view der)>& take);

Chain Borrow(const std::vector<Certificate>& certificates);

std::string CommonName(const X509* certificate);
std::string_view SerialBytes(const X509* certificate);  // Its magnitude, big-endian.
std::string Serial(const X509* certificate);            // In hexadecimal.
absl::Time NotBefore(const X509* certificate);
absl::Time NotAfter(const X509* certificate);
std::vector<std::string> DnsNames(const X509* certificate);
bool HasIpAddresses(const X509* certificate);
// Whether an alternative name covers this host name or IP address. The common name does not count.
bool IsValidFor(X509* certificate, const std::string& host);
// Names it in a message: `certificate "CN" (serial 1f)`.
std::string Describe(const X509* certificate);
// UNAUTHENTICATED, with the description and then `why`.
absl::Status Refusal(const X509* certificate, const std::string& why);

// The reason for OpenSSL's oldest error on this thread. Forgets them all.
std::string TakeError();

}  // namespace bulkhead::tls
