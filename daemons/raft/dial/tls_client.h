#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>

#include "shared/config/tls.h"
#include "shared/tls/lent_buffers.h"
#include "shared/tls/material.h"

struct ssl_ctx_st;
struct x509_store_ctx_st;

namespace bulkhead::tls {
class Trust;
}  // namespace bulkhead::tls

namespace bulkhead::raft {

// The settings that outgoing TLS connections share. It never changes, and is cheap to copy.
struct TlsClientContext {
  // Presents the material's client certificate, or else its server certificate, and offers only
  // the versions and cipher suites that `config` allows. May be called on any thread.
  static absl::StatusOr<TlsClientContext> Make(const TlsConfig& config,
                                               const tls::Material& material, bool verify_servers);

  std::shared_ptr<ssl_ctx_st> ssl;
  std::shared_ptr<const tls::Trust> trust;
  bool verifies_servers = true;  // A revoked server is refused either way.
  bool offers_http2 = true;
};

// The client's end of one TLS connection. It does no I/O: its owner
// sends whatever a method appends to `out`. An error names the cause, and ends the stream.
class TlsClientStream {
 public:
  // The server's certificate must be valid for `host`, a name or an IP address.
  TlsClientStream(TlsClientContext context, std::string host);
  TlsClientStream(const TlsClientStream&) = delete;
  TlsClientStream& operator=(const TlsClientStream&) = delete;
  ~TlsClientStream();

  // Uses all of `input`, and appends to `plain`, even if it then fails. The first call, with no
  // input, begins the handshake.
  absl::Status Decrypt(std::string_view input, std::string& plain, std::string& out);
  // Requires open().
  absl::Status Encrypt(std::string_view plain, std::string& out);

  // The handshake is over, and the server has been accepted.
  bool open() const { return open_; }
  // Whether reloaded TLS files still accept the server. Requires open().
  absl::Status Recheck(const TlsClientContext& context) const;

  // OpenSSL calls this to verify the server's certificate.
  static int VerifyServer(x509_store_ctx_st* presented, void* argument);

 private:
  absl::Status Outcome(int result);

  const TlsClientContext context_;
  const std::string host_;
  ssl_st* const ssl_;
  tls::LentBuffers buffers_;
  absl::Status verdict_;  // On the server's certificate.
  bool open_ = false;
};

}  // namespace bulkhead::raft
