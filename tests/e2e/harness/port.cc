#include "tests/e2e/harness/port.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "tests/e2e/harness/wait.h"

namespace bulkhead::e2e {
namespace {

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

}  // namespace

Fd Listen(const Port& port) {
  Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address = Loopback(port.number());
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(fd.get(), 1) != 0) {
    return {};
  }
  return fd;
}

std::string Exchange(const Port& port, const std::string& bytes) {
  const Fd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{.tv_sec = kPatience.count()};
  setsockopt(fd.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  const sockaddr_in address = Loopback(port.number());
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      send(fd.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0) {
    throw std::runtime_error(ErrnoError("send to " + port.Address()).ToString());
  }
  std::string answer;
  std::array<char, 4096> buffer;
  ssize_t count = 0;
  while ((count = read(fd.get(), buffer.data(), buffer.size())) > 0) {
    answer.append(buffer.data(), count);
  }
  if (count < 0 && errno == EAGAIN) throw std::runtime_error(port.Address() + " did not hang up");
  return answer;
}

std::string HttpGet(const Port& port, const std::string& path) {
  return Exchange(port, "GET " + path + " HTTP/1.1\r\nHost: " + port.Address() +
                            "\r\nConnection: close\r\n\r\n");
}

}  // namespace bulkhead::e2e
