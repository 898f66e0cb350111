#pragma once

#include <compare>
#include <optional>
#include <string>

#include "shared/net/call.h"

namespace bulkhead::proxy {

// The identity in which a call to a member is made. A member treats equal Callers alike, so they
// may share a call.
struct Caller {
  static Caller Of(const net::Call& call);
  // The proxy itself, which is the user that its certificate names.
  static Caller Own() { return {.is_proxy = true}; }

  auto operator<=>(const Caller&) const = default;

  std::optional<std::string> token{};
  bool requires_leader = false;
  bool is_proxy = false;
};

}  // namespace bulkhead::proxy
