#include "tools/ctl/client/http_get.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cerrno>
#include <csignal>

#include "shared/base/fd.h"
#include "shared/dial/ssl_client.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {
namespace {

constexpr size_t kReplyBytesMax = size_t{64} << 20;

absl::StatusOr<Fd> Dial(const sockaddr* address, socklen_t size, Duration timeout) {
  Fd fd(socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit = absl::ToTimeval(absl::FromChrono(timeout));
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(fd.get(), SOL_SOCKET, option, &limit, sizeof limit);
  if (connect(fd.get(), address, size) != 0) return ErrnoError("cannot connect");
  return fd;
}

absl::StatusOr<Fd> Dial(const Url& url, Duration timeout) {
  if (url.is_unix()) {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    url.host.copy(address.sun_path, sizeof address.sun_path - 1);
    return Dial(reinterpret_cast<const sockaddr*>(&address), sizeof address, timeout);
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(url.host.c_str(), std::to_string(url.port).c_str(), &hints, &found);
  if (error != 0) return absl::UnavailableError(gai_strerror(error));
  absl::StatusOr<Fd> fd;
  for (const addrinfo* each = found; each != nullptr && !fd.ok(); each = each->ai_next)
    fd = Dial(each->ai_addr, each->ai_addrlen, timeout);
  freeaddrinfo(found);
  return fd;
}

absl::StatusOr<std::unique_ptr<dial::SslClient>> Secure(const Target& target, const Url& url) {
  const ConnectionFlags& flags = target.flags;
  std::string name = url.is_unix() ? "localhost" : url.host;
  if (!target.server_name.empty()) name = target.server_name;
  return dial::SslClient::Make(
      {flags.cert, flags.key, flags.cacert, flags.insecure_skip_tls_verify}, {name});
}

}  // namespace

absl::StatusOr<HttpReply> HttpGet(const Target& target, const std::string& endpoint,
                                  std::string_view path,
                                  std::optional<absl::Time>* certificate_expiry) {
  (void)signal(SIGPIPE, SIG_IGN);  // OpenSSL writes without MSG_NOSIGNAL.
  const Duration timeout = target.flags.CommandTimeout();
  const TimePoint deadline = Clock::now() + timeout;
  ASSIGN_OR_RETURN(url, target.UrlOf(endpoint));
  ASSIGN_OR_RETURN(fd, Dial(url, timeout));
  std::unique_ptr<dial::SslClient> secure;
  BIO* chain = BIO_new_socket(fd.get(), BIO_NOCLOSE);
  const absl::Cleanup free_chain = [&chain] { BIO_free_all(chain); };
  if (url.is_secure()) {
    ASSIGN_OR_RETURN(client, Secure(target, url));
    secure = std::move(client);
    BIO* filter = BIO_new(BIO_f_ssl());
    BIO_set_ssl(filter, secure->ssl(), BIO_NOCLOSE);
    chain = BIO_push(filter, chain);
  }
  const std::string request = absl::StrCat(
      "GET ", ToAbsl(path),
      " HTTP/1.0\r\nHost: ", url.is_unix() ? "localhost" : url.text.substr(url.scheme.size() + 3),
      "\r\n\r\n");
  boost::beast::http::response_parser<boost::beast::http::string_body> parser;
  parser.body_limit(kReplyBytesMax);
  parser.eager(true);
  boost::beast::error_code error;
  std::string unparsed;
  std::array<char, 16384> buffer;
  int size = BIO_puts(chain, request.c_str());
  // etcd's peer port may stay open for seconds after a whole answer.
  while (size > 0 && !error && !parser.is_done() && Clock::now() < deadline) {
    size = BIO_read(chain, buffer.data(), buffer.size());
    if (size <= 0) break;
    unparsed.append(buffer.data(), static_cast<size_t>(size));
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    if (error == boost::beast::http::error::need_more) error = {};
  }
  if (secure && certificate_expiry != nullptr) *certificate_expiry = secure->expiry();
  if (!error && !parser.is_done() && (size > 0 || BIO_should_retry(chain)))
    return absl::DeadlineExceededError("no whole answer in time");
  if (!error && size == 0 && parser.is_header_done()) parser.put_eof(error);
  if (error || !parser.is_done())
    return absl::UnavailableError(secure && !error ? "TLS: " + secure->TakeError()
                                                   : "no HTTP answer");
  return HttpReply{static_cast<int>(parser.get().result_int()), std::move(parser.get().body())};
}

absl::StatusOr<std::string> BodyOf(absl::StatusOr<HttpReply> reply) {
  RETURN_IF_ERROR(reply.status());
  if (reply->status == 200) return std::move(reply->body);
  return absl::UnavailableError(absl::StrCat("the answer had HTTP status ", reply->status));
}

}  // namespace bulkhead::ctl
