#include "tests/e2e/harness/port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>

#include "shared/base/random.h"
#include "tests/e2e/harness/wait.h"

namespace bulkhead::e2e {
namespace {

constexpr int kLowestPort = 10000;
constexpr int kAttemptsMax = 10000;

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// An abstract socket's name is exclusive, and is freed however its process ends.
Fd Claim(uint16_t port) {
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  ("bulkhead-test-port-" + std::to_string(port)).copy(address.sun_path + 1, 64);
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return fd;
}

}  // namespace

Port::Port() {
  int ephemeral_first = 32768;
  int ephemeral_last = 60999;
  std::ifstream("/proc/sys/net/ipv4/ip_local_port_range") >> ephemeral_first >> ephemeral_last;
  for (int attempt = 0; attempt < kAttemptsMax; ++attempt) {
    number_ = kLowestPort + RandomId() % (UINT16_MAX - kLowestPort);
    if (number_ >= ephemeral_first && number_ <= ephemeral_last) continue;
    claim_ = Claim(number_);
    if (claim_.valid() && Listen().valid()) return;
  }
  throw std::runtime_error("no port is free outside the ephemeral range");
}

Fd Port::Listen() const {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address = Loopback(number_);
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(fd.get(), 1) != 0) {
    return {};
  }
  return fd;
}

std::string Port::Exchange(const std::string& bytes) const {
  const Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = kPatience.count()};
  setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  const sockaddr_in address = Loopback(number_);
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      send(fd.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) {
    throw std::runtime_error(ErrnoError("send to " + Address()).ToString());
  }
  std::string answer;
  std::array<char, 4096> buffer;
  ssize_t count = 0;
  while ((count = read(fd.get(), buffer.data(), buffer.size())) > 0) {
    answer.append(buffer.data(), count);
  }
  if (count < 0 && errno == EAGAIN) throw std::runtime_error(Address() + " did not hang up");
  return answer;
}

std::string Port::Get(const std::string& path) const {
  return Exchange("GET " + path + " HTTP/1.1\r\nHost: " + Address() +
                  "\r\nConnection: close\r\n\r\n");
}

}  // namespace bulkhead::e2e
