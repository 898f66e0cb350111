#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead {

// A URL that a member listens on or advertises: http(s)://host:port, or unix(s): and a path.
struct Url {
  // The error quotes the text and says what is wrong with it.
  static absl::StatusOr<Url> Parse(std::string_view text);

  bool is_unix() const { return scheme.starts_with("unix"); }
  bool is_secure() const { return scheme.ends_with('s'); }
  // What gRPC dials.
  std::string GrpcTarget() const;

  std::string text;  // As etcd would print it. Member ids are hashes of this.
  std::string scheme;
  std::string host;  // Without the brackets of an IPv6 address. For unix, the socket's path.
  uint16_t port = 0;
};

}  // namespace bulkhead
