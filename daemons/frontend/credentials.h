#pragma once

#include <optional>
#include <string>
#include <string_view>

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

// What a call presented, for the calls that are made on its behalf and may outlive it.
struct Credentials {
  explicit Credentials(const net::Call& call)
      : token(TokenOf(call)), common_name(CommonNameOf(call)) {}

  std::optional<std::string> token;
  std::string common_name;
};

}  // namespace bulkhead::frontend
