#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// IP addresses written as text. Nothing here looks a name up.
namespace bulkhead {

// The 4 or 16 bytes of an address in its standard form: dotted decimal, or IPv6 without a zone.
// Empty for any other text. Use this to tell an address from a name in a check of identity.
std::string ParseIpLiteral(std::string_view text);

// An address to dial or bind, with the zone of a link-local address.
struct IpAddress {
  // Accepts all that the system's resolver takes for an address, which beyond ParseIpLiteral
  // includes zones and short forms such as "127.1". Returns nothing for a host name.
  static std::optional<IpAddress> Parse(const std::string& text);

  int family() const { return storage.ss_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  IpAddress WithPort(uint16_t port) const;
  // Without the port.
  std::string Text() const;

  sockaddr_storage storage{};
  socklen_t size = 0;
};

}  // namespace bulkhead
