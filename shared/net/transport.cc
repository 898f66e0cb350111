#include "shared/net/transport.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <string>
#include <utility>
#include <vector>

#include "shared/tls/stream.h"

namespace bulkhead::net {
namespace {

// HTTP/1 has no pings, so only the kernel's probes find a client that has vanished.
constexpr int kProbeSeconds = 30;
// The first byte of a TLS handshake, and of no HTTP request.
constexpr char kTlsHandshakeRecord = 0x16;
// A client that provokes TLS alerts and reads none is cut once this much waits.
constexpr size_t kUnsentBytesMax = 4 << 20;

// Where a thread's TLS connections put what they are about to send.
std::string& EmptyCipherBuffer() {
  thread_local std::string buffer;
  buffer.clear();
  return buffer;
}

bool SetOption(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

bool CanRetry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

Transport::Transport(Fd socket, const Services& services, Account& account,
                     std::function<void()> on_checked)
    : socket_(std::move(socket)),
      undecided_(services.tls),
      plain_too_(services.plain_too),
      on_checked_(std::move(on_checked)),
      unsent_(&account) {
  if (!SetOption(fd(), IPPROTO_TCP, TCP_NODELAY, 1)) return;  // A unix socket.
  SetOption(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPIDLE, kProbeSeconds);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPINTVL, kProbeSeconds);
}

Transport::~Transport() = default;

std::string_view Transport::common_name() const {
  return is_tls() ? tls_->common_name() : std::string_view();
}

bool Transport::checking() const { return is_tls() && tls_->checking(); }
bool Transport::refused() const { return is_tls() && tls_->refused(); }

Transport::ReadResult Transport::Read(std::span<char> buffer) {
  if (undecided_ != nullptr) {
    const ReadResult first = Receive(buffer.first(1), MSG_PEEK);
    if (first.bytes.empty()) return first;
    if (!plain_too_ || first.bytes.front() == kTlsHandshakeRecord) {
      tls_ = std::make_unique<tls::Stream>(*undecided_, fd(), std::move(on_checked_));
    }
    undecided_ = nullptr;
  }
  return is_tls() ? ReadTls(buffer) : Receive(buffer, 0);
}

// Reads only as much as is sure to fit in `buffer` once decrypted, because epoll would not report
// bytes left inside OpenSSL.
Transport::ReadResult Transport::ReadTls(std::span<char> buffer) {
  if (!tls_->TakeTurn()) return {};  // The socket stays readable.
  thread_local std::vector<char> input;
  input.resize(buffer.size() - tls::Stream::kHeldBytesMax);
  const ReadResult received = Receive(input, 0);
  if (received.bytes.empty()) return received;
  std::string& answer = EmptyCipherBuffer();
  const size_t size = tls_->Decrypt(received.bytes, buffer, answer);
  unsent_.Append(answer);
  return {.bytes = {buffer.data(), size},
          .ended = tls_->ended(),
          .failed = !answer.empty() && unsent_.size() > kUnsentBytesMax};
}

Transport::ReadResult Transport::Receive(std::span<char> buffer, int flags) const {
  const ssize_t count = recv(fd(), buffer.data(), buffer.size(), flags);
  if (count < 0) return {.failed = !CanRetry()};
  return {.bytes = {buffer.data(), static_cast<size_t>(count)}, .ended = count == 0};
}

bool Transport::Write(std::string_view bytes) {
  if (is_tls()) {
    std::string& cipher = EmptyCipherBuffer();
    tls_->Encrypt(bytes, cipher);
    if (tls_->refused()) return false;
    bytes = cipher;
  }
  const std::optional<size_t> sent = blocked() ? 0 : Send(bytes);
  if (sent) unsent_.Append(bytes.substr(*sent));
  return sent.has_value();
}

bool Transport::Flush() {
  const std::optional<size_t> sent = Send(unsent_.view());
  if (sent) unsent_.Consume(*sent);
  return sent.has_value();
}

std::optional<size_t> Transport::Send(std::string_view bytes) const {
  const ssize_t count = send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return count;
  if (CanRetry()) return 0;
  return std::nullopt;
}

void Transport::DelayAcknowledgement() const { SetOption(fd(), IPPROTO_TCP, TCP_QUICKACK, 0); }

void Transport::EndWriting() {
  if (is_tls()) {
    std::string& goodbye = EmptyCipherBuffer();
    tls_->SayGoodbye(goodbye);
    // If the socket is full the alert is dropped, which is safe because HTTP frames its own
    // messages.
    Send(goodbye);
  }
  shutdown(fd(), SHUT_WR);
}

}  // namespace bulkhead::net
