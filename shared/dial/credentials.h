#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "shared/base/url.h"
#include "shared/config/tls.h"
#include "shared/tls/material.h"

namespace grpc {
class ChannelCredentials;
}

namespace bulkhead::tls {
class Trust;
}

namespace bulkhead::dial {

// The values of etcdctl's flags of the same names. Any path may be empty.
struct TlsOptions {
  std::string cert;
  std::string key;
  std::string cacert;  // Without it, the system's authorities are trusted.
  bool insecure_skip_tls_verify = false;
  std::string flag_prefix = "--";  // For messages: "--discovery-" gives --discovery-cert.
};

// The TLS settings for gRPC channels. They never change, are cheap to copy, and read no file once
// made. If a server's certificate is refused, the call fails with UNAVAILABLE and a message that
// names the cause.
class Credentials {
 public:
  // An error names the flag and the file.
  static absl::StatusOr<Credentials> Read(const TlsOptions& options);
  // Presents the material's client certificate or, if it has none, its server certificate.
  static absl::StatusOr<Credentials> Make(const TlsConfig& config, const tls::Material& material,
                                          bool verify_servers);

  // TLS. The server must be valid for the host of the channel's target, or for
  // ChannelOptions::server_name; on a unix socket, for localhost.
  const std::shared_ptr<grpc::ChannelCredentials>& secure() const { return secure_; }
  // TLS for https and unixs, and none otherwise.
  std::shared_ptr<grpc::ChannelCredentials> For(const Url& url) const;

  const std::shared_ptr<const tls::Trust>& trust() const { return trust_; }

 private:
  Credentials() = default;

  std::shared_ptr<const tls::Trust> trust_;
  std::shared_ptr<grpc::ChannelCredentials> secure_;
};

}  // namespace bulkhead::dial
