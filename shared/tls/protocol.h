#pragma once

#include <absl/status/status.h>

#include <string_view>

#include "shared/config/tls.h"
#include "shared/tls/x509.h"

// What both ends of a TLS connection ask of OpenSSL.
namespace bulkhead::tls {

// Applies the version and cipher flags, and turns off resumption.
absl::Status SetProtocol(SSL_CTX* ssl, const TlsConfig& config);

// Sets the chain that we present, and its key. Both are PEM.
absl::Status SetIdentity(SSL_CTX* ssl, std::string_view cert, std::string_view key);

// What the other end presented. `leaf` is null if `others` begins with it, as on a client.
Chain ChainOf(X509* leaf, const STACK_OF(X509) * others);

}  // namespace bulkhead::tls
