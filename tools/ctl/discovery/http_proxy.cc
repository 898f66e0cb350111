#include "tools/ctl/discovery/http_proxy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <array>
#include <cstdlib>

namespace bulkhead::ctl {
namespace {

std::string Variable(const std::string& name) {
  const char* value = getenv(name.c_str());
  if (value == nullptr || *value == '\0') value = getenv(absl::AsciiStrToLower(name).c_str());
  return value == nullptr ? "" : value;
}

// An IP address as a string of bits, so that a network is a prefix. Empty for anything else.
std::string Bits(const std::string& text) {
  std::array<unsigned char, sizeof(in6_addr)> bytes{};
  const bool is_ipv6 = text.find(':') != std::string::npos;
  if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text.c_str(), bytes.data()) != 1) return {};
  std::string bits;
  for (size_t i = 0; i < 8 * (is_ipv6 ? sizeof(in6_addr) : sizeof(in_addr)); ++i) {
    bits.push_back((bytes[i / 8] << (i % 8) & 0x80) != 0 ? '1' : '0');
  }
  return bits;
}

// An entry of NO_PROXY is "*", a network, or an address or domain with an optional port. A domain
// covers its subdomains, and with "." or "*." before it only them.
bool Covers(std::string entry, const std::string& host, uint16_t port) {
  if (entry == "*") return true;
  const std::string address = Bits(host);
  if (const size_t slash = entry.find('/'); slash != std::string::npos) {
    const std::string network = Bits(entry.substr(0, slash));
    size_t length = 0;
    return absl::SimpleAtoi(entry.substr(slash + 1), &length) && !network.empty() &&
           network.size() == address.size() && address.starts_with(network.substr(0, length));
  }
  if (const std::string suffix = absl::StrCat(":", port);
      Bits(entry).empty() && entry.ends_with(suffix)) {
    entry.resize(entry.size() - suffix.size());
    if (entry.starts_with('[')) entry = entry.substr(1, entry.size() - 2);
  }
  if (!address.empty()) return Bits(entry) == address;
  if (entry.starts_with("*.")) entry.erase(0, 1);
  if (entry.starts_with('.')) return host.ends_with(entry);
  return !entry.empty() && (host == entry || host.ends_with("." + entry));
}

}  // namespace

std::optional<std::string> ProxyFor(const Url& endpoint) {
  const std::string proxy = Variable("HTTPS_PROXY");
  const std::string host = absl::AsciiStrToLower(endpoint.host);
  if (proxy.empty() || endpoint.is_unix() || host.empty() || host == "localhost") {
    return std::nullopt;
  }
  const std::string direct = absl::AsciiStrToLower("127.0.0.0/8,::1," + Variable("NO_PROXY"));
  for (const absl::string_view entry : absl::StrSplit(direct, ',')) {
    if (Covers(std::string(absl::StripAsciiWhitespace(entry)), host, endpoint.port)) {
      return std::nullopt;
    }
  }
  return proxy.find("://") == std::string::npos ? "http://" + proxy : proxy;
}

}  // namespace bulkhead::ctl
