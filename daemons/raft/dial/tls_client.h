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

// What the TLS connections that we make share. It never changes, and is cheap to copy.
struct ClientContext {
  // Presents the material's client certificate, or else its other one, and offers only the versions
  // and cipher suites that `config` allows. For any thread.
  static absl::StatusOr<ClientContext> Make(const TlsConfig& config, const Material& material,
                                            bool verify_servers);

  std::shared_ptr<ssl_ctx_st> ssl;
  std::shared_ptr<const Trust> trust;
  bool verifies_servers = true;  // A revoked server is refused either way.
};

// The client's end of one TLS connection for HTTP/2. It only turns bytes into bytes: its owner
// sends whatever a method appends to `out`. An error names the cause, and ends the stream.
class ClientStream {
 public:
  // The server's certificate must be valid for `host`, a name or an IP address.
  ClientStream(ClientContext context, std::string host);
  ClientStream(const ClientStream&) = delete;
  ClientStream& operator=(const ClientStream&) = delete;
  ~ClientStream();

  // Uses all of `input`, and appends to `plain`, even if it then fails. The first call, with no
  // input, begins the handshake.
  absl::Status Decrypt(std::string_view input, std::string& plain, std::string& out);
  // Requires open().
  absl::Status Encrypt(std::string_view plain, std::string& out);

  // The handshake is over, and the server has been accepted.
  bool open() const { return open_; }
  // Whether newer files still accept the server. Requires open().
  absl::Status Recheck(const ClientContext& context) const;

  // OpenSSL's callback.
  static int VerifyServer(x509_store_ctx_st* presented, void* argument);

 private:
  absl::Status Outcome(int result);

  const ClientContext context_;
  const std::string host_;
  ssl_st* const ssl_;
  LentBuffers buffers_;
  absl::Status verdict_;  // On the server's certificate.
  bool open_ = false;
};

}  // namespace bulkhead::tls
