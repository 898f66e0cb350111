#include "shared/base/url.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <charconv>

#include "shared/base/quote.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"

namespace bulkhead {
namespace {

// Returns what is wrong, or null.
const char* ParseHostAndPort(std::string_view rest, Url& url) {
  if (!rest.starts_with("//")) return "it must have the form scheme://host:port";
  rest.remove_prefix(2);
  if (rest.find_first_of("/?#") != std::string_view::npos) return "it must not have a path";
  const size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || rest.ends_with(']')) return "it has no port";
  const std::string_view port = rest.substr(colon + 1);
  const auto parsed = std::from_chars(port.begin(), port.end(), url.port);
  if (parsed.ec != std::errc() || parsed.ptr != port.end()) {
    return "its port must be a number up to 65535";
  }
  std::string_view host = rest.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    return "an IPv6 address goes in square brackets";
  }
  url.host = host;
  return nullptr;
}

const char* ParseInto(std::string_view text, Url& url) {
  if (std::any_of(text.begin(), text.end(),
                  [](char c) { return c == ' ' || absl::ascii_iscntrl(c); })) {
    return "it holds a space or a control character";
  }
  // URLs go into log entries as protobuf strings, which no member could parse otherwise.
  if (!IsUtf8(text)) return "it is not valid UTF-8";
  const size_t colon = text.find(':');
  url.scheme = absl::AsciiStrToLower(ToAbsl(text.substr(0, colon)));
  if (colon == std::string_view::npos || (url.scheme != "http" && url.scheme != "https" &&
                                          url.scheme != "unix" && url.scheme != "unixs")) {
    return "its scheme must be http, https, unix or unixs";
  }
  std::string_view rest = text.substr(colon + 1);
  url.text = absl::StrCat(url.scheme, ":", ToAbsl(rest));
  if (!url.is_unix()) return ParseHostAndPort(rest, url);
  if (rest.starts_with("//")) rest.remove_prefix(2);
  url.host = rest;
  return rest.empty() ? "it names no socket" : nullptr;
}

}  // namespace

absl::StatusOr<Url> Url::Parse(std::string_view text) {
  text = ToStd(absl::StripAsciiWhitespace(ToAbsl(text)));
  Url url;
  if (const char* problem = ParseInto(text, url)) {
    return absl::InvalidArgumentError(
        absl::StrCat("invalid URL ", QuoteAscii(text), ": ", problem));
  }
  return url;
}

std::string Url::GrpcTarget() const {
  if (is_unix()) return absl::StrCat("unix:", host);
  if (host.find(':') != std::string::npos) return absl::StrCat("ipv6:[", host, "]:", port);
  return absl::StrCat("dns:///", host.empty() ? "localhost" : host, ":", port);
}

}  // namespace bulkhead
