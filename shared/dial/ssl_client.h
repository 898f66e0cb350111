#pragma once

#include <absl/status/statusor.h>
#include <openssl/ssl.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shared/dial/credentials.h"
#include "shared/tls/x509.h"

namespace bulkhead::dial {

// The TLS session of one connection that is not gRPC. It verifies the server as Credentials does.
class SslClient {
 public:
  // The server must be valid for one of `hosts`, which is not empty.
  static absl::StatusOr<std::unique_ptr<SslClient>> Make(const TlsOptions& options,
                                                         std::vector<std::string> hosts);

  // The caller attaches a socket to it, and does the I/O.
  SSL* ssl() const { return ssl_.get(); }
  // The cause of a call to OpenSSL that has just failed.
  std::string TakeError() const;
  // When the server's certificate expires, whether or not it was trusted.
  std::optional<absl::Time> expiry() const { return expiry_; }

 private:
  SslClient() = default;
  static int OnChain(X509_STORE_CTX* presented, void* self);
  absl::Status Check(const tls::Chain& chain, int& x509_error) const;

  std::shared_ptr<const tls::Trust> trust_;  // Null if any server will do.
  std::vector<std::string> hosts_;
  absl::Status refusal_;
  std::optional<absl::Time> expiry_;
  tls::Owned<SSL, SSL_free> ssl_;
};

}  // namespace bulkhead::dial
