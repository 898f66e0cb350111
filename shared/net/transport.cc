#include "shared/net/transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>

namespace bulkhead::net {
namespace {

// HTTP/1 has no pings, so only the kernel's probes find a client that has vanished.
constexpr int kProbeSeconds = 30;

bool SetOption(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

bool CanRetry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Transport::Transport(Fd socket) : socket_(std::move(socket)) {
  if (!SetOption(fd(), IPPROTO_TCP, TCP_NODELAY, 1)) return;  // A unix socket.
  SetOption(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
}

Transport::ReadResult Transport::Read(std::span<char> buffer) {
  const ssize_t count = recv(fd(), buffer.data(), buffer.size(), 0);
  if (count < 0) return {.failed = !CanRetry()};
  return {.bytes = {buffer.data(), static_cast<size_t>(count)}, .ended = count == 0};
}

std::optional<size_t> Transport::Write(std::string_view bytes) {
  const ssize_t count = send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return count;
  if (CanRetry()) return 0;
  return std::nullopt;
}

void Transport::EndWriting() { shutdown(fd(), SHUT_WR); }

}  // namespace bulkhead::net
