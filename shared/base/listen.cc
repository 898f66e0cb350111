#include "shared/base/listen.h"

#include <absl/cleanup/cleanup.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

namespace bulkhead {
namespace {

// The daemons of a supervisor that was just killed take a moment to let go of its ports.
constexpr int kBindAttempts = 25;
constexpr auto kBindPause = std::chrono::milliseconds(20);

void SetOption(const Fd& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

absl::StatusOr<Fd> BindAndListen(const sockaddr* address, socklen_t size, bool reuse_port) {
  Fd fd(socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return ErrnoError("socket");
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  if (reuse_port) SetOption(fd, SOL_SOCKET, SO_REUSEPORT, 1);
  if (address->sa_family == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  for (int attempt = 1; bind(fd.get(), address, size) != 0; ++attempt) {
    if (errno == EADDRINUSE && attempt == kBindAttempts)
      return absl::UnavailableError("bind: address already in use");
    if (errno != EADDRINUSE) return ErrnoError("bind");
    std::this_thread::sleep_for(kBindPause);
  }
  if (listen(fd.get(), SOMAXCONN) != 0) return ErrnoError("listen");
  return fd;
}

}  // namespace

absl::StatusOr<Fd> ListenOnTcp(const Url& url, bool reuse_port) {
  std::string host = url.host == "localhost" ? "127.0.0.1" : url.host;
  // As in Go, every spelling of "any address" serves both families if the host has both.
  if (host.empty() || host == "0.0.0.0") {
    host = Fd(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)).valid() ? "::" : "0.0.0.0";
  }
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* address = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(url.port).c_str(), &hints, &address) != 0) {
    return absl::InvalidArgumentError("the host must be an IP address or localhost");
  }
  const absl::Cleanup free_address = [address] { freeaddrinfo(address); };
  return BindAndListen(address->ai_addr, address->ai_addrlen, reuse_port);
}

absl::StatusOr<Fd> ListenOnUnix(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path)
    return absl::InvalidArgumentError("the path is over 107 bytes");
  path.copy(address.sun_path, path.size());
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  // Remove only a socket that nobody serves: never a live one, nor another kind of file.
  if (struct stat file{}; lstat(path.c_str(), &file) == 0 && S_ISSOCK(file.st_mode)) {
    const Fd probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (connect(probe.get(), generic, sizeof address) != 0 && errno == ECONNREFUSED)
      unlink(path.c_str());
  }
  return BindAndListen(generic, sizeof address, false);
}

}  // namespace bulkhead
