#include "shared/net/protocols/http1_parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <optional>
#include <vector>

#include "shared/base/status.h"

namespace bulkhead::net {
namespace {

using Step = Http1Parser::Step;
using Text = absl::string_view;

constexpr size_t kChunkSizeDigitsMax = 16;

Step Failure(int status, std::string error) {
  return {.error_status = status, .error = std::move(error)};
}

Step Malformed(const char* what) { return Failure(400, absl::StrCat("malformed ", what)); }

bool IsMadeOf(Text text, Text punctuation) {
  return std::ranges::all_of(
      text, [&](char c) { return absl::ascii_isalnum(c) || absl::StrContains(punctuation, c); });
}

bool IsToken(Text text) { return !text.empty() && IsMadeOf(text, "!#$%&'*+-.^_`|~"); }

bool IsFieldValue(Text text) {
  return std::ranges::none_of(text, [](char c) { return absl::ascii_iscntrl(c) && c != '\t'; });
}

// Of a line that is not empty: a name and a value, or an indented continuation.
bool IsFieldLine(Text text) {
  const size_t colon = text.find(':');
  return IsFieldValue(text) && (absl::ascii_isblank(text.front()) ||
                                (colon != Text::npos && IsToken(text.substr(0, colon))));
}

std::optional<uint64_t> ParseSize(Text text, int base) {
  uint64_t size = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, size, base);
  if (error != std::errc() || stop != end || size > INT64_MAX) return std::nullopt;
  return size;
}

std::vector<Text> ValuesOf(const HttpRequest& request, std::string_view name) {
  std::vector<Text> values;
  for (const auto& [key, value] : request.headers) {
    if (key == name) values.emplace_back(value);
  }
  return values;
}

}  // namespace

Step Http1Parser::Parse(std::string_view input) {
  if (state_ == State::kDone) return {};
  if (state_ == State::kBody || state_ == State::kChunk) {
    const std::string_view body = input.substr(0, remaining_);
    remaining_ -= body.size();
    if (remaining_ == 0) state_ = state_ == State::kBody ? State::kDone : State::kChunkEnd;
    return {.consumed = body.size(), .body = body};
  }
  const size_t end = input.find('\n', searched_);
  const size_t size = end == std::string_view::npos ? input.size() : end + 1;
  if (section_bytes_ + size > kHeaderBytesMax) {
    return Failure(431, absl::StrCat("headers are larger than ", kHeaderBytesMax, " bytes"));
  }
  searched_ = end == std::string_view::npos ? size : 0;
  if (end == std::string_view::npos) {
    // A client that speaks TLS would wait for ever, since it sends no line.
    const bool hopeless =
        state_ == State::kRequestLine && !input.empty() && !IsToken(ToAbsl(input.substr(0, 1)));
    return hopeless ? Malformed("request line") : Step();
  }
  section_bytes_ += size;
  std::string_view line = input.substr(0, end);
  const bool has_return = line.ends_with('\r');
  if (has_return) line.remove_suffix(1);
  Step step = OnLine(line, has_return);
  if (step.error_status == 0) step.consumed = size;
  return step;
}

Step Http1Parser::OnLine(std::string_view line, bool has_return) {
  if (state_ == State::kRequestLine) return OnRequestLine(line);
  if (state_ == State::kHeaders) return line.empty() ? OnHeadersEnd() : OnHeader(line);
  if (state_ == State::kTrailers) {
    if (line.empty()) state_ = State::kDone;
    return line.empty() || IsFieldLine(ToAbsl(line)) ? Step() : Malformed("trailer");
  }
  // Proxies disagree on where a chunk with other line ends stops, which lets requests be smuggled.
  if (!has_return || line.find('\r') != std::string_view::npos) return Malformed("chunk");
  section_bytes_ = 0;
  if (state_ == State::kChunkSize) return OnChunkSize(line);
  state_ = State::kChunkSize;
  return line.empty() ? Step() : Malformed("chunk");
}

Step Http1Parser::OnRequestLine(std::string_view line) {
  const std::vector<Text> words = absl::StrSplit(ToAbsl(line), absl::MaxSplits(' ', 2));
  if (words.size() != 3 || !IsToken(words[0])) return Malformed("request line");
  Text version = words[2];
  if (!absl::ConsumePrefix(&version, "HTTP/") || version.size() != 3 || version[1] != '.' ||
      !absl::ascii_isdigit(version[0]) || !absl::ascii_isdigit(version[2])) {
    return Malformed("HTTP version");
  }
  if (version[0] != '1') return Failure(505, "unsupported protocol version");
  request_.method = std::string(words[0]);
  if (!request_.SetTarget(ToStd(words[1]), target_host_)) return Malformed("request target");
  is_http10_ = version == "1.0";
  state_ = State::kHeaders;
  return {};
}

Step Http1Parser::OnHeader(std::string_view line) {
  const Text text = ToAbsl(line);
  if (!IsFieldLine(text)) return Malformed("header");
  // An indented line continues the header before it.
  if (absl::ascii_isblank(text.front())) {
    if (request_.headers.empty()) return Malformed("header");
    std::string& value = request_.headers.back().second;
    const Text more = absl::StripAsciiWhitespace(text);
    absl::StrAppend(&value, value.empty() || more.empty() ? "" : " ", more);
    return {};
  }
  const size_t colon = text.find(':');
  request_.headers.emplace_back(absl::AsciiStrToLower(text.substr(0, colon)),
                                std::string(absl::StripAsciiWhitespace(text.substr(colon + 1))));
  return {};
}

Step Http1Parser::OnHeadersEnd() {
  const std::vector<Text> hosts = ValuesOf(request_, "host");
  if (hosts.empty() && !is_http10_ && request_.method != "CONNECT") {
    return Failure(400, "missing required Host header");
  }
  if (hosts.size() > 1 || (!hosts.empty() && !IsMadeOf(hosts[0], "!$%&'()*+,-.:;=[]_~"))) {
    return Malformed("Host header");
  }
  if (!target_host_.empty()) {
    std::erase_if(request_.headers, [](const auto& header) { return header.first == "host"; });
    request_.headers.emplace_back("host", target_host_);
  }
  keep_alive_ = !request_.HasToken("connection", "close") &&
                (!is_http10_ || request_.HasToken("connection", "keep-alive"));
  if (Step step = ChooseFraming(); step.error_status != 0) return step;
  if (!request_.Header("expect").value_or("").empty() && !request_.ExpectsContinue()) {
    return Failure(417, "unsupported expectation");
  }
  section_bytes_ = 0;
  return {};
}

Step Http1Parser::ChooseFraming() {
  const std::vector<Text> codings = ValuesOf(request_, "transfer-encoding");
  const std::vector<Text> lengths = ValuesOf(request_, "content-length");
  const bool chunked = !codings.empty() && !is_http10_;
  if (chunked && (codings.size() > 1 || !absl::EqualsIgnoreCase(codings[0], "chunked"))) {
    return Failure(501, "unsupported transfer encoding");
  }
  const std::optional<uint64_t> length = lengths.empty() ? 0 : ParseSize(lengths[0], 10);
  if (!length || std::ranges::adjacent_find(lengths, std::not_equal_to()) != lengths.end()) {
    return Malformed("Content-Length header");
  }
  // A proxy may have framed it the other way, so what follows is suspect (RFC 9112, section 6.1).
  if (!codings.empty() && (is_http10_ || !lengths.empty())) keep_alive_ = false;
  if (chunked) {
    state_ = State::kChunkSize;
  } else {
    remaining_ = content_length_ = *length;
    state_ = remaining_ == 0 ? State::kDone : State::kBody;
  }
  return {};
}

Step Http1Parser::OnChunkSize(std::string_view line) {
  Text digits = ToAbsl(line.substr(0, line.find_last_not_of(" \t") + 1));
  digits = digits.substr(0, digits.find(';'));
  const std::optional<uint64_t> size = ParseSize(digits, 16);
  if (!size || digits.size() > kChunkSizeDigitsMax) return Malformed("chunk");
  // Extensions are dropped, so the limit on the body would never end a stream of them.
  chunk_padding_ += line.size() - digits.size();
  chunk_padding_ -= std::min<uint64_t>(chunk_padding_, 16 + std::min(*size, kHeaderBytesMax) * 2);
  if (chunk_padding_ > kHeaderBytesMax) return Failure(400, "too many chunk extensions");
  remaining_ = *size;
  state_ = remaining_ == 0 ? State::kTrailers : State::kChunk;
  return {};
}

std::string_view ReasonPhrase(int status) {
  namespace http = boost::beast::http;
  const auto phrase = http::obsolete_reason(http::int_to_status(status));
  return {phrase.data(), phrase.size()};
}

}  // namespace bulkhead::net
