#include "daemons/proxy/upstream/caller.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <string_view>

namespace bulkhead::proxy {
namespace {

// A longer token could make a member close the connection, which every caller shares.
constexpr size_t kTokenBytesMax = 7 << 10;

}  // namespace

Caller Caller::Of(const net::Call& call) {
  Caller caller{.requires_leader = call.Metadata("hasleader") == "true"};
  std::optional<std::string_view> token = call.Metadata("token");
  if (!token) token = call.Metadata("authorization");
  if (!token) return caller;
  // gRPC aborts on metadata that is not printable. Such a token cannot be valid, so send another
  // invalid token in its place.
  const bool sendable = token->size() <= kTokenBytesMax &&
                        std::ranges::all_of(*token, [](char c) { return absl::ascii_isprint(c); });
  caller.token = sendable ? *token : "malformed";
  return caller;
}

}  // namespace bulkhead::proxy
