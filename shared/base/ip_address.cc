#include "shared/base/ip_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <cstddef>
#include <cstring>

namespace bulkhead {

std::string ParseIpLiteral(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return {};
  const std::string terminated(text);
  std::array<char, sizeof(in6_addr)> bytes{};
  for (const int family : {AF_INET, AF_INET6}) {
    if (inet_pton(family, terminated.c_str(), bytes.data()) != 1) continue;
    return {bytes.data(), family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr)};
  }
  return {};
}

std::optional<IpAddress> IpAddress::Parse(const std::string& text) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(text.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  IpAddress address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

IpAddress IpAddress::WithPort(uint16_t port) const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  IpAddress result = *this;
  const uint16_t big_endian = htons(port);
  std::memcpy(reinterpret_cast<char*>(&result.storage) + offsetof(sockaddr_in, sin_port),
              &big_endian, sizeof big_endian);
  return result;
}

std::string IpAddress::Text() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(get(), size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace bulkhead
