#include "shared/net/http1_parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "shared/base/status.h"

namespace bulkhead::net {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using BeastView = boost::beast::string_view;

Http1Parser::Step Failure(int status, std::string error) {
  return {.error_status = status, .error = std::move(error)};
}

// A request meant for a proxy names the scheme and host too.
std::string_view WithoutOrigin(std::string_view target) {
  const size_t scheme_end = target.find("://");
  if (target.starts_with('/') || scheme_end == std::string_view::npos) return target;
  const size_t path = target.find('/', scheme_end + 3);
  return path == std::string_view::npos ? "/" : target.substr(path);
}

}  // namespace

class Http1Parser::Impl final : public http::basic_parser<true> {
 public:
  Impl() {
    header_limit(kHeaderBytesMax);
    body_limit(UINT64_MAX);  // The body passes through; its handler sets the limit.
  }

  Step Parse(std::string_view input) {
    const bool in_headers = !is_header_done();
    body_ = {};
    error_code error;
    const size_t consumed = put(boost::asio::const_buffer(input.data(), input.size()), error);
    const bool needs_more = error == http::error::need_more;
    const size_t seen = needs_more ? input.size() : consumed;
    if (error == http::error::header_limit || (needs_more && seen > kHeaderBytesMax) ||
        (in_headers && header_bytes_ + seen > kHeaderBytesMax)) {
      return TooLarge();
    }
    if (error && !needs_more) return Failure(400, "malformed request: " + error.message());
    if (in_headers) header_bytes_ += consumed;
    if (in_headers && is_header_done()) return CheckHeaders(consumed);
    return {.consumed = consumed, .body = body_};
  }

  HttpRequest& request() { return request_; }
  bool is_http10() const { return is_http10_; }

 private:
  static Step TooLarge() {
    return Failure(431, "headers are larger than " + std::to_string(kHeaderBytesMax) + " bytes");
  }

  Step CheckHeaders(size_t consumed) const {
    if (!is_http10_ && !request_.Header("host")) {
      return Failure(400, "missing required Host header");
    }
    for (const auto& [name, value] : request_.headers) {
      if (name == "transfer-encoding" && !absl::EqualsIgnoreCase(value, "chunked")) {
        return Failure(501, "unsupported transfer encoding");
      }
      if (name == "expect" && !absl::EqualsIgnoreCase(value, "100-continue")) {
        return Failure(417, "unsupported expectation");
      }
    }
    return {.consumed = consumed};
  }

  void on_request_impl(http::verb /*verb*/, BeastView method, BeastView target, int version,
                       error_code& /*error*/) override {
    const std::string_view local = WithoutOrigin({target.data(), target.size()});
    const size_t question = local.find('?');
    request_.method.assign(method.data(), method.size());
    request_.path = PercentDecode(local.substr(0, question));
    if (question != std::string_view::npos) request_.query = local.substr(question + 1);
    is_http10_ = version == 10;
  }

  void on_field_impl(http::field /*field*/, BeastView name, BeastView value,
                     error_code& /*error*/) override {
    if (is_header_done()) return;  // A trailer.
    request_.headers.emplace_back(absl::AsciiStrToLower({name.data(), name.size()}),
                                  std::string(value));
  }

  size_t on_body_impl(BeastView body, error_code& /*error*/) override {
    body_ = {body.data(), body.size()};
    return body.size();
  }

  size_t on_chunk_body_impl(uint64_t /*remaining*/, BeastView body, error_code& error) override {
    return on_body_impl(body, error);
  }

  void on_response_impl(int /*status*/, BeastView /*reason*/, int /*version*/,
                        error_code& /*error*/) override {}
  void on_header_impl(error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/,
                         error_code& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, BeastView /*extensions*/,
                            error_code& /*error*/) override {}
  void on_finish_impl(error_code& /*error*/) override {}

  HttpRequest request_;
  bool is_http10_ = false;
  size_t header_bytes_ = 0;
  std::string_view body_;
};

Http1Parser::Http1Parser() : impl_(std::make_unique<Impl>()) {}
Http1Parser::~Http1Parser() = default;

Http1Parser::Step Http1Parser::Parse(std::string_view input) { return impl_->Parse(input); }
bool Http1Parser::headers_done() const { return impl_->is_header_done(); }
bool Http1Parser::done() const { return impl_->is_done(); }
const HttpRequest& Http1Parser::request() const { return impl_->request(); }
HttpRequest& Http1Parser::request() { return impl_->request(); }
bool Http1Parser::is_http10() const { return impl_->is_http10(); }
bool Http1Parser::keep_alive() const { return impl_->keep_alive(); }
size_t Http1Parser::content_length() const { return impl_->content_length().value_or(0); }

std::string_view ReasonPhrase(int status) {
  const BeastView phrase = http::obsolete_reason(http::int_to_status(status));
  return {phrase.data(), phrase.size()};
}

}  // namespace bulkhead::net
