#include "daemons/proxy/fetch.h"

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
#include "shared/tls/x509.h"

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
        return url.is_secure() ? Shake(tls, names) : absl::OkStatus();
      status = ErrnoError("connect");
    }
    return status;
  }

  bool Write(const std::string& bytes) {
    const int size = static_cast<int>(bytes.size());
    return size == (ssl_ ? SSL_write(ssl_.get(), bytes.data(), size)
                         : write(socket_.get(), bytes.data(), bytes.size()));
  }

  // 0 at the end, and less on an error.
  ssize_t Read(char* buffer, int size) {
    return ssl_ ? SSL_read(ssl_.get(), buffer, size) : read(socket_.get(), buffer, size);
  }

 private:
  absl::Status Shake(const dial::TlsOptions& tls, const std::vector<std::string>& names) {
    const tls::Owned<SSL_CTX, SSL_CTX_free> owner(SSL_CTX_new(TLS_client_method()));
    SSL_CTX* context = owner.get();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    if (!tls.insecure_skip_tls_verify) SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    const bool loaded =
        (tls.cacert.empty() ? SSL_CTX_set_default_verify_paths(context)
                            : SSL_CTX_load_verify_file(context, tls.cacert.c_str())) == 1 &&
        (tls.cert.empty() ||
         (SSL_CTX_use_certificate_chain_file(context, tls.cert.c_str()) == 1 &&
          SSL_CTX_use_PrivateKey_file(context, tls.key.c_str(), SSL_FILETYPE_PEM) == 1));
    if (!loaded) return absl::InvalidArgumentError("cannot read a TLS file: " + tls::TakeError());
    ssl_.reset(SSL_new(context));
    SSL_set_fd(ssl_.get(), socket_.get());
    if (SSL_connect(ssl_.get()) != 1)
      return absl::UnavailableError("the TLS handshake failed: " + tls::TakeError());
    X509* leaf = SSL_get0_peer_certificate(ssl_.get());
    const auto fits = [leaf](const std::string& name) { return tls::IsValidFor(leaf, name); };
    if (tls.insecure_skip_tls_verify || (leaf != nullptr && std::ranges::any_of(names, fits)))
      return absl::OkStatus();
    return absl::PermissionDeniedError("the certificate is not valid for " + names.front());
  }

  Fd socket_;
  tls::Owned<SSL, SSL_free> ssl_;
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
