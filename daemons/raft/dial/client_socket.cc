#include "daemons/raft/dial/client_socket.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <utility>

#include "daemons/raft/dial/tls_client.h"

namespace bulkhead::raft {
namespace {

constexpr size_t kReadBytes = 16 << 10;
// Far more than a caller writes at once. It is reached only if a server keeps making TLS reply, as
// to key updates, and reads none of the replies.
constexpr size_t kUnsentBytesMax = 4 << 20;

std::string CertifiedHost(const Url& url) {
  if (url.is_unix() || url.host.empty()) return "localhost";
  return url.host.substr(0, url.host.find('%'));  // A certificate names no IPv6 zone.
}

absl::Status Lost(int error) {
  if (error == 0 || error == EPIPE || error == ECONNRESET) {
    return absl::UnavailableError("the server closed the connection");
  }
  return absl::UnavailableError(
      absl::StrCat("the connection broke: ", absl::AsciiStrToLower(strerror(error))));
}

}  // namespace

ClientSocket::ClientSocket(EventLoop& loop, net::Resolver& resolver, const Url& url,
                           const ConnectOptions& options, const TlsClientContext* tls,
                           Duration write_timeout, Handler& handler)
    : loop_(loop),
      handler_(handler),
      write_timeout_(write_timeout),
      tls_(tls == nullptr ? nullptr : std::make_unique<TlsClientStream>(*tls, CertifiedHost(url))),
      connector_(loop, resolver, url, options,
                 [this](absl::StatusOr<Fd> socket) { OnConnected(std::move(socket)); }) {}

ClientSocket::~ClientSocket() { Close(); }

bool ClientSocket::writable() const {
  return socket_.valid() && write_error_ == 0 && unsent_.empty() &&
         (tls_ == nullptr || tls_->open());
}

absl::Status ClientSocket::Problem() const {
  if (!socket_.valid()) return connector_.Problem();
  if (tls_ == nullptr || tls_->open()) return absl::OkStatus();
  return absl::UnavailableError("connected, but the server does not finish the TLS handshake");
}

bool ClientSocket::IsTrustedBy(const TlsClientContext& context) const {
  return tls_ == nullptr || (tls_->open() && tls_->Recheck(context).ok());
}

void ClientSocket::OnConnected(absl::StatusOr<Fd> socket) {
  if (closed_) return;
  if (!socket.ok()) return Break(socket.status());
  socket_ = *std::move(socket);
  // Both options fail on a unix socket, which needs neither.
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const int millis =
      static_cast<int>(std::min<int64_t>(write_timeout_ / std::chrono::milliseconds(1), INT_MAX));
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &millis, sizeof millis);
  loop_.Watch(socket_.get(), EPOLLIN, this);
  handler_.OnConnected();
  if (tls_ != nullptr) Decrypt({});
  if (writable()) handler_.OnWritable();
}

void ClientSocket::OnReady(uint32_t epoll_events) {
  if ((epoll_events & EPOLLOUT) != 0 && !unsent_.empty()) {
    unsent_.Consume(SendSome(unsent_.view()));
    if (unsent_.empty()) loop_.Watch(socket_.get(), EPOLLIN, this);
  }
  if ((epoll_events & ~EPOLLOUT) != 0) Read();
  if (writable()) handler_.OnWritable();
}

void ClientSocket::Read() {
  std::array<char, kReadBytes> buffer;
  const ssize_t count = recv(socket_.get(), buffer.data(), buffer.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count <= 0) return Break(Lost(count < 0 ? errno : write_error_));
  const std::string_view bytes(buffer.data(), count);
  tls_ == nullptr ? handler_.OnBytes(bytes) : Decrypt(bytes);
}

void ClientSocket::Decrypt(std::string_view input) {
  std::string plain;
  std::string answer;
  const absl::Status status = tls_->Decrypt(input, plain, answer);
  if (!answer.empty()) Send(answer);
  if (!plain.empty()) handler_.OnBytes(plain);
  if (!status.ok()) Break(status);
  if (unsent_.size() > kUnsentBytesMax) Break(absl::UnavailableError("the server does not read"));
}

void ClientSocket::Write(std::string_view bytes) {
  if (tls_ == nullptr) return Send(bytes);
  thread_local std::string cipher;
  cipher.clear();
  const absl::Status status = tls_->Encrypt(bytes, cipher);
  status.ok() ? Send(cipher) : Break(status);
}

void ClientSocket::Send(std::string_view bytes) {
  if (!unsent_.empty()) return unsent_.Append(bytes);
  bytes.remove_prefix(SendSome(bytes));
  if (bytes.empty()) return;
  unsent_.Append(bytes);
  loop_.Watch(socket_.get(), EPOLLIN | EPOLLOUT, this);
}

// After an error the bytes are dropped, and Read reports the end: the server may have said why
// before it closed.
size_t ClientSocket::SendSome(std::string_view bytes) {
  const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count >= 0) return count;
  if (errno == EAGAIN || errno == EINTR) return 0;
  write_error_ = errno;
  shutdown(socket_.get(), SHUT_RDWR);
  return bytes.size();
}

void ClientSocket::Break(const absl::Status& status) {
  if (closed_) return;
  Close();
  handler_.OnBroken(status);
}

void ClientSocket::Close() {
  closed_ = true;
  if (socket_.valid()) loop_.Unwatch(socket_.get());
  socket_.Reset();
}

}  // namespace bulkhead::raft
