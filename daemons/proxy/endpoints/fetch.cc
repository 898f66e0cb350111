#include "daemons/proxy/endpoints/fetch.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "shared/base/fd.h"
#include "shared/base/status.h"
#include "shared/base/time.h"
#include "shared/dial/ssl_client.h"

namespace bulkhead::proxy {
namespace {

constexpr timeval kStepTimeout = {.tv_sec = 5, .tv_usec = 0};
constexpr Duration kFetchTimeout = std::chrono::seconds(20);
constexpr size_t kBodyBytesMax = 64 << 20;

class Connection {
 public:
  absl::Status Open(const Url& url, const dial::TlsOptions& tls,
                    const std::vector<std::string>& names) {
    absl::Status status = absl::NotFoundError("the host has no address");
    for (const SocketAddress& address : AddressesOf(url)) {
      socket_.Reset(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
      for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
        setsockopt(socket_.get(), SOL_SOCKET, option, &kStepTimeout, sizeof kStepTimeout);
      if (connect(socket_.get(), address.get(), address.size) == 0)
        return url.is_secure() ? Handshake(tls, names) : absl::OkStatus();
      status = ErrnoError("connect");
    }
    return status;
  }

  bool Write(const std::string& bytes) {
    const int size = static_cast<int>(bytes.size());
    return size == (secure_ ? SSL_write(secure_->ssl(), bytes.data(), size)
                            : write(socket_.get(), bytes.data(), bytes.size()));
  }

  // Returns 0 at the end of the stream, and a negative number on an error.
  ssize_t Read(char* buffer, int size) {
    return secure_ ? SSL_read(secure_->ssl(), buffer, size) : read(socket_.get(), buffer, size);
  }

 private:
  absl::Status Handshake(const dial::TlsOptions& tls, const std::vector<std::string>& names) {
    auto client = dial::SslClient::Make(tls, names);
    RETURN_IF_ERROR(client.status());
    secure_ = *std::move(client);
    SSL_set_fd(secure_->ssl(), socket_.get());
    if (SSL_connect(secure_->ssl()) == 1) return absl::OkStatus();
    return absl::UnavailableError("the TLS handshake failed: " + secure_->TakeError());
  }

  Fd socket_;
  std::unique_ptr<dial::SslClient> secure_;
};

}  // namespace

std::vector<SocketAddress> AddressesOf(const Url& url) {
  std::vector<SocketAddress> addresses;
  const auto add = [&addresses](const void* address, socklen_t size) {
    std::memcpy(&addresses.emplace_back().storage, address, size);
    addresses.back().size = size;
  };
  if (url.is_unix()) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    if (url.host.copy(address.sun_path, sizeof address.sun_path) < sizeof address.sun_path)
      add(&address, sizeof address);
    return addresses;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (getaddrinfo(url.host.empty() ? nullptr : url.host.c_str(), std::to_string(url.port).c_str(),
                  &hints, &first) != 0)
    return addresses;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next)
    add(each->ai_addr, each->ai_addrlen);
  freeaddrinfo(first);
  return addresses;
}

absl::Status CheckServer(const Url& url, const dial::TlsOptions& tls,
                         const std::vector<std::string>& names) {
  return Connection().Open(url, tls, names);
}

absl::StatusOr<std::string> Fetch(const Url& url, const dial::TlsOptions& tls,
                                  const std::string& path) {
  const TimePoint deadline = Clock::now() + kFetchTimeout;
  const std::string host = url.is_unix() ? "localhost" : url.host;
  Connection connection;
  RETURN_IF_ERROR(connection.Open(url, tls, {host}));
  // In HTTP/1.0 the body is simply all that follows the headers.
  const std::string authority = url.is_unix() ? host : url.text.substr(url.text.find("//") + 2);
  if (!connection.Write(absl::StrCat("GET ", path, " HTTP/1.0\r\nHost: ", authority, "\r\n\r\n")))
    return absl::UnavailableError("cannot send the request");
  std::string answer;
  std::array<char, 16 << 10> buffer{};
  while (const ssize_t size = connection.Read(buffer.data(), buffer.size())) {
    if (size < 0 || Clock::now() > deadline || answer.size() > kBodyBytesMax)
      return absl::UnavailableError("the answer broke off, or is too slow or too large");
    answer.append(buffer.data(), size);
  }
  const size_t headers_end = answer.find("\r\n\r\n");
  if (headers_end == std::string::npos || answer.compare(answer.find(' ') + 1, 4, "200 ") != 0)
    return absl::UnavailableError("the answer is not 200 OK");
  return answer.substr(headers_end + 4);
}

}  // namespace bulkhead::proxy
