#include "shared/tls/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "shared/base/ip_address.h"
#include "shared/tls/asn1.h"

namespace bulkhead::tls {
namespace {

using Text = absl::string_view;
using List = std::vector<std::string>;

constexpr size_t kIpv4Bytes = 4;
constexpr size_t kIpv6Bytes = 16;

// In binary, without any zone. Empty if the host is no IP address.
std::string ParseAddress(std::string_view host) {
  return ParseIpLiteral(host.substr(0, host.find('%')));
}

std::string FormatAddress(const std::string& bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(bytes.size() == kIpv4Bytes ? AF_INET : AF_INET6, bytes.data(), text.data(),
            text.size());
  return text.data();
}

Text Unmapped(Text address) {
  constexpr Text kMapped("\0\0\0\0\0\0\0\0\0\0\xff\xff", kIpv6Bytes - kIpv4Bytes);
  return absl::StripPrefix(address, kMapped);
}

Text FromFirstDot(Text name) { return name.substr(std::min(name.find('.'), name.size())); }

bool IsAscii(Text text) { return std::ranges::all_of(text, absl::ascii_isascii); }

// The empty name counts as a domain.
bool IsDomain(Text name) {
  return std::ranges::all_of(name, absl::ascii_isgraph) && !absl::StartsWith(name, ".") &&
         !absl::EndsWith(name, ".") && !absl::StrContains(name, "..");
}

bool IsDomainConstraint(Text name) { return name != "." && IsDomain(absl::StripPrefix(name, ".")); }

bool IsHostName(Text name) {
  const auto is_allowed = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_'; };
  const std::vector<Text> labels = absl::StrSplit(name, '.');
  return std::ranges::all_of(labels, [&](Text label) {
    return !label.empty() && label.front() != '-' && std::ranges::all_of(label, is_allowed);
  });
}

bool IsNetwork(Text network) {
  if (network.size() != 2 * kIpv4Bytes && network.size() != 2 * kIpv6Bytes) return false;
  bool in_prefix = true;
  for (const char c : network.substr(network.size() / 2)) {
    const auto byte = static_cast<uint8_t>(c);
    if (std::popcount(byte) != (in_prefix ? std::countl_one(byte) : 0)) return false;
    in_prefix = byte == UINT8_MAX;
  }
  return true;
}

struct Mailbox {
  std::string local;
  Text domain;
};

// RFC 2821, section 4.1.2.
std::optional<Mailbox> ParseMailbox(Text text) {
  const bool quoted = absl::ConsumePrefix(&text, "\"");
  std::string local;
  for (; !text.empty() && text.front() != (quoted ? '"' : '@'); text.remove_prefix(1)) {
    const bool escaped = absl::ConsumePrefix(&text, "\\");
    if (text.empty()) return std::nullopt;
    const char c = text.front();
    const bool allowed =
        quoted ? c != '\0' && c != '\r' && c != '\n' && (escaped || c != '\t')
               : escaped || absl::ascii_isalnum(c) || absl::StrContains("!#$%&'*+-/=?^_`{|}~.", c);
    if (!allowed) return std::nullopt;
    local.push_back(c);
  }
  if (!absl::ConsumePrefix(&text, quoted ? "\"@" : "@") || !IsDomain(text)) return std::nullopt;
  if (!quoted && (local.empty() || local.starts_with('.') || local.ends_with('.') ||
                  absl::StrContains(local, ".."))) {
    return std::nullopt;
  }
  return Mailbox{std::move(local), text};
}

// The host and port of a URI. Empty if it has no authority.
Text HostOfUri(Text uri) {
  const size_t start = uri.find_first_of("/?#");
  if (start == Text::npos || uri.substr(start, 2) != "//") return {};
  if (start > 0 && uri.find(':') != start - 1) return {};
  uri.remove_prefix(start + 2);
  uri = uri.substr(0, uri.find_first_of("/?#"));
  return uri.substr(uri.rfind('@') + 1);
}

// A constraint with a leading dot leaves out the domain itself. An excluded domain also catches a
// wildcard that could stand for it.
bool InDomain(Text name, Text domain, bool excluding) {
  if (domain.empty() || absl::EqualsIgnoreCase(name, domain)) return true;
  if (absl::EndsWithIgnoreCase(name, domain) &&
      (domain.front() == '.' || name[name.size() - domain.size() - 1] == '.')) {
    return true;
  }
  return excluding && absl::StartsWith(name, "*") && !FromFirstDot(domain).empty() &&
         absl::EqualsIgnoreCase(FromFirstDot(name), FromFirstDot(domain));
}

bool InNetwork(Text address, Text network, bool /*excluding*/) {
  const size_t size = address.size();
  if (network.size() != 2 * size) return false;
  // No IPv6 network holds an IPv4 address, however it is written.
  if (Unmapped(address).size() != Unmapped(network.substr(0, size)).size()) return false;
  for (size_t i = 0; i < size; ++i) {
    if (((address[i] ^ network[i]) & network[size + i]) != 0) return false;
  }
  return true;
}

bool InMailDomain(const Mailbox& mailbox, Text constraint, bool excluding) {
  if (!absl::StrContains(constraint, '@')) return InDomain(mailbox.domain, constraint, excluding);
  const std::optional<Mailbox> other = ParseMailbox(constraint);
  return other && other->local == mailbox.local &&
         absl::EqualsIgnoreCase(other->domain, mailbox.domain);
}

template <typename Name, typename Match>
bool IsAllowed(const Name& name, const NameConstraints& constraints, List Names::*kind,
               Match match) {
  const List& permitted = constraints.permitted.*kind;
  const auto permits = [&](const std::string& each) { return match(name, each, false); };
  const auto excludes = [&](const std::string& each) { return match(name, each, true); };
  return (permitted.empty() || std::ranges::any_of(permitted, permits)) &&
         std::ranges::none_of(constraints.excluded.*kind, excludes);
}

absl::Status Forbidden(Text name) {
  constexpr size_t kQuotedBytesMax = 256;
  return absl::UnauthenticatedError(
      absl::StrCat("has the name \"", absl::CEscape(name.substr(0, kQuotedBytesMax)),
                   "\", which its authority's name constraints forbid"));
}

}  // namespace

bool Names::Add(const GENERAL_NAME* name) {
  int type = 0;
  const void* value = GENERAL_NAME_get0_value(name, &type);
  List* list = nullptr;
  if (type == GEN_DNS) list = &dns;
  if (type == GEN_IPADD) list = &addresses;
  if (type == GEN_EMAIL) list = &emails;
  if (type == GEN_URI) list = &uris;
  if (list != nullptr) list->emplace_back(View(static_cast<const ASN1_STRING*>(value)));
  return list != nullptr;
}

bool AreWellFormed(const Names& names) {
  const auto is_address = [](Text each) {
    return each.size() == kIpv4Bytes || each.size() == kIpv6Bytes;
  };
  const auto is_uri = [](Text each) {
    return IsAscii(each) && std::ranges::none_of(each, absl::ascii_iscntrl) &&
           IsDomain(HostOfUri(each));
  };
  return std::ranges::all_of(names.dns, IsAscii) && std::ranges::all_of(names.emails, IsAscii) &&
         std::ranges::all_of(names.addresses, is_address) &&
         std::ranges::all_of(names.uris, is_uri);
}

bool AreWellFormed(const NameConstraints& constraints) {
  const auto is_email = [](Text each) {
    return absl::StrContains(each, '@') ? IsAscii(each) && ParseMailbox(each).has_value()
                                        : IsDomainConstraint(each);
  };
  const auto is_uri = [](const std::string& each) {
    return IsDomainConstraint(each) && !IsAddress(each);
  };
  const auto are_sound = [&](const Names& names) {
    return std::ranges::all_of(names.dns, IsDomainConstraint) &&
           std::ranges::all_of(names.addresses, IsNetwork) &&
           std::ranges::all_of(names.emails, is_email) && std::ranges::all_of(names.uris, is_uri);
  };
  return are_sound(constraints.permitted) && are_sound(constraints.excluded);
}

absl::Status CheckConstraints(const Names& names, const NameConstraints& constraints) {
  for (const std::string& address : names.addresses) {
    if (!IsAllowed(address, constraints, &Names::addresses, InNetwork)) {
      return Forbidden(FormatAddress(address));
    }
  }
  for (const std::string& name : names.dns) {
    if (!IsDomain(name) || !IsAllowed(name, constraints, &Names::dns, InDomain)) {
      return Forbidden(name);
    }
  }
  for (const std::string& email : names.emails) {
    const std::optional<Mailbox> mailbox = ParseMailbox(email);
    if (!mailbox || !IsAllowed(*mailbox, constraints, &Names::emails, InMailDomain)) {
      return Forbidden(email);
    }
  }
  for (const std::string& uri : names.uris) {
    const Text with_port = HostOfUri(uri);
    const std::string host(with_port.substr(0, with_port.find(':')));
    const bool is_name = !host.empty() && !host.starts_with('[') && !IsAddress(host);
    if (!is_name || !IsDomain(host) || !IsAllowed(host, constraints, &Names::uris, InDomain)) {
      return Forbidden(uri);
    }
  }
  return absl::OkStatus();
}

bool IsAddress(const std::string& host) { return !ParseAddress(host).empty(); }

bool Covers(const Names& names, const std::string& host) {
  if (const std::string address = ParseAddress(host); !address.empty()) {
    return std::ranges::any_of(names.addresses,
                               [&](Text each) { return Unmapped(each) == Unmapped(address); });
  }
  const Text name = absl::StripSuffix(host, ".");
  if (name.empty()) return false;
  const bool is_plain = IsHostName(name);
  return std::ranges::any_of(names.dns, [&](Text pattern) {
    if (!is_plain || !IsHostName(absl::StripPrefix(pattern, "*."))) {
      return absl::EqualsIgnoreCase(pattern, host);
    }
    return absl::ConsumePrefix(&pattern, "*") ? absl::EqualsIgnoreCase(pattern, FromFirstDot(name))
                                              : absl::EqualsIgnoreCase(pattern, name);
  });
}

}  // namespace bulkhead::tls
