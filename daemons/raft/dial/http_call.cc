#include "daemons/raft/dial/http_call.h"

#include <absl/strings/str_cat.h>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <utility>

#include "shared/base/status.h"

namespace bulkhead::raft {
namespace {

constexpr size_t kWriteBytes = 256 << 10;
constexpr size_t kBodyBytesMax = 128 << 20;
// Of the headers, or of a chunk's own line.
constexpr size_t kUnparsedBytesMax = 1 << 20;

std::string HostOf(const Url& url) {
  if (url.is_unix()) return "localhost";
  const bool is_ipv6 = url.host.find(':') != std::string::npos;
  return absl::StrCat(is_ipv6 ? "[" + url.host + "]" : url.host, ":", url.port);
}

}  // namespace

struct HttpCall::Parser : boost::beast::http::response_parser<boost::beast::http::string_body> {};

HttpCall::HttpCall(EventLoop& loop, net::Resolver& resolver, const Url& url,
                   const ConnectOptions& options, const TlsClientContext* tls, HttpRequest request)
    : loop_(loop),
      host_(HostOf(url)),
      socket_(loop, resolver, url, options, tls, request.silence_max, *this) {
  Begin(std::move(request));
}

HttpCall::~HttpCall() = default;

void HttpCall::Begin(HttpRequest request) {
  request_ = std::move(request);
  body_.clear();
  parser_ = std::make_unique<Parser>();
  parser_->body_limit(request_.on_body ? UINT64_MAX : kBodyBytesMax);
  std::string head =
      absl::StrCat(request_.method, " ", request_.path, " HTTP/1.1\r\nHost: ", host_, "\r\n");
  for (const auto& [name, value] : request_.headers)
    absl::StrAppend(&head, name, ": ", value, "\r\n");
  absl::StrAppend(&head,
                  request_.is_chunked ? "Transfer-Encoding: chunked"
                                      : absl::StrCat("Content-Length: ", request_.body.size()),
                  "\r\n\r\n");
  unsent_.Append(head);
  unsent_.Append(std::exchange(request_.body, {}));
  silence_.StartAfter(request_.silence_max);
  OnWritable();
}

int HttpCall::status() const {
  return parser_->is_header_done() ? static_cast<int>(parser_->get().result_int()) : 0;
}

std::string HttpCall::Header(const std::string& name) const {
  return status() == 0 ? "" : std::string(parser_->get()[name]);
}

bool HttpCall::is_complete() const { return parser_->is_done(); }

bool HttpCall::CanRepeat() const {
  return failure_.ok() && is_complete() && parser_->keep_alive() && unsent_.empty() &&
         unparsed_.empty();
}

void HttpCall::WriteChunk(std::string_view chunk) {
  unsent_.Append(absl::StrCat(absl::Hex(chunk.size()), "\r\n"));
  unsent_.Append(chunk);
  unsent_.Append("\r\n");
  OnWritable();
}

void HttpCall::OnWritable() {
  while (!unsent_.empty() && socket_.writable()) {
    const std::string_view bytes = unsent_.view().substr(0, kWriteBytes);
    socket_.Write(bytes);
    unsent_.Consume(bytes.size());
    silence_.StartAfter(request_.silence_max);
  }
}

void HttpCall::OnBytes(std::string_view bytes) {
  silence_.StartAfter(request_.silence_max);
  unparsed_.Append(bytes);
  while (!unparsed_.empty() && !ended()) {
    boost::beast::error_code error;
    unparsed_.Consume(
        parser_->put(boost::asio::buffer(unparsed_.view().data(), unparsed_.size()), error));
    if (error == boost::beast::http::error::need_more) break;
    if (error)
      return OnBroken(absl::UnavailableError("the answer is not HTTP/1: " + error.message()));
    std::string& part = parser_->get().body();
    if (request_.on_body && status() == 200) {
      if (!part.empty()) request_.on_body(part);
    } else {
      body_ += part;
    }
    part.clear();
  }
  if (unparsed_.size() > kUnparsedBytesMax || body_.size() > kBodyBytesMax)
    OnBroken(absl::UnavailableError("the answer is too large"));
}

void HttpCall::OnBroken(const absl::Status& status) {
  failure_.Update(status);
  socket_.Close();
  silence_.Cancel();
  loop_.StayAwake();
}

}  // namespace bulkhead::raft
