#include "shared/net/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>

#include "shared/base/status.h"

namespace bulkhead::net {
namespace {

std::string DecodeQueryPart(absl::string_view part) {
  std::string text(part);
  std::replace(text.begin(), text.end(), '+', ' ');
  return PercentDecode(text);
}

bool HasSoundEscapes(std::string_view text) {
  for (size_t i = text.find('%'); i != std::string_view::npos; i = text.find('%', i + 1)) {
    if (i + 2 >= text.size() || !absl::ascii_isxdigit(text[i + 1]) ||
        !absl::ascii_isxdigit(text[i + 2])) {
      return false;
    }
  }
  return true;
}

bool IsScheme(std::string_view text) {
  return !text.empty() && absl::ascii_isalpha(text.front()) &&
         std::ranges::all_of(text, [](char c) {
           return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.';
         });
}

// Takes "user@host:port" from the front of the target.
bool TakeAuthority(std::string_view& target, std::string& host) {
  const std::string_view authority = target.substr(0, target.find('/'));
  target.remove_prefix(authority.size());
  host = authority.substr(authority.rfind('@') + 1);
  const size_t colon = host.find_last_of(":]");
  return colon == std::string::npos ||
         host.find_first_not_of("0123456789", colon + 1) == std::string::npos;
}

}  // namespace

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded.push_back(static_cast<char>(byte));
      i += 2;
    } else {
      decoded.push_back(text[i]);
    }
  }
  return decoded;
}

bool HttpRequest::SetTarget(std::string_view target, std::string& host) {
  if (target.empty() || std::ranges::any_of(target, absl::ascii_iscntrl)) return false;
  if (const size_t question = target.find('?'); question != std::string_view::npos) {
    query = target.substr(question + 1);
    target = target.substr(0, question);
  }
  if (method == "CONNECT" && !target.starts_with('/')) {
    if (!TakeAuthority(target, host)) return false;
  } else if (!target.starts_with('/') && target != "*") {
    // A request meant for a proxy names the scheme and host too.
    const size_t colon = target.find(':');
    if (colon == std::string_view::npos || !IsScheme(target.substr(0, colon))) return false;
    target.remove_prefix(colon + 1);
    if (target.starts_with("//")) {
      target.remove_prefix(2);
      if (!TakeAuthority(target, host)) return false;
    }
    if (!target.starts_with('/')) target = {};
  }
  raw_path = target;
  path = PercentDecode(target);
  return HasSoundEscapes(target);
}

std::optional<std::string_view> HttpRequest::Header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return std::nullopt;
}

bool HttpRequest::HasToken(std::string_view name, std::string_view token) const {
  for (const auto& [key, value] : headers) {
    if (key != name) continue;
    for (const absl::string_view item : absl::StrSplit(value, ',')) {
      if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(item), ToAbsl(token))) return true;
    }
  }
  return false;
}

std::vector<std::string> HttpRequest::Query(std::string_view name) const {
  std::vector<std::string> values;
  for (const absl::string_view parameter : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    if (absl::StrContains(parameter, ';') || !HasSoundEscapes(ToStd(parameter))) continue;
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(parameter, absl::MaxSplits('=', 1));
    if (DecodeQueryPart(parts.first) == name) values.push_back(DecodeQueryPart(parts.second));
  }
  return values;
}

}  // namespace bulkhead::net
