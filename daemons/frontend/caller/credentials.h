#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shared/base/utf8.h"
#include "shared/config/config.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// As sent: it may begin with "Bearer ".
inline std::optional<std::string_view> TokenOf(const net::Call& call) {
  const std::optional<std::string_view> token = call.Metadata("token");
  return token ? token : call.Metadata("authorization");
}

// A gateway's certificate names the gateway, not the client behind it.
inline std::string_view CommonNameOf(const net::Call& call) {
  return call.Metadata("grpcgateway-accept") ? std::string_view() : call.CommonName();
}

// The user that the client's certificate names. Empty if the call has a token, or certificates do
// not name users.
inline std::string_view CertificateUserOf(const net::Call& call, const Config& config) {
  const std::string_view name = CommonNameOf(call);
  return config.client_tls.client_cert_auth && !TokenOf(call) && IsUtf8(name) ? name : "";
}

// What a call presented, for the calls that are made on its behalf and may outlive it.
struct Credentials {
  explicit Credentials(const net::Call& call)
      : token(TokenOf(call)), common_name(CommonNameOf(call)) {}

  std::optional<std::string> token;
  std::string common_name;
};

}  // namespace bulkhead::frontend
