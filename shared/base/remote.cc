#include "shared/base/remote.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <string_view>

namespace bulkhead {

std::string Remote::Text() const {
  if (host.empty()) return local ? "unix socket" : "gone";
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return absl::StrCat(is_ipv6 ? "[" : "", host, is_ipv6 ? "]:" : ":", port);
}

Remote RemoteOf(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getpeername(socket, address, &size) != 0) return {};
  if (address->sa_family == AF_UNIX) return {.local = true};
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  // How a socket for both families shows an IPv4 client.
  constexpr std::string_view kMapped = "::ffff:";
  std::string_view text = host.data();
  if (text.starts_with(kMapped) && text.find('.') != std::string_view::npos) {
    text.remove_prefix(kMapped.size());
  }
  return {.host = std::string(text), .port = port.data()};
}

}  // namespace bulkhead
