#include "shared/tls/reverse_names.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>

#include "shared/base/ip_address.h"

namespace bulkhead::tls {
namespace {

using Bytes = std::span<const uint8_t>;

Bytes BytesOf(const addrinfo& address) {
  if (address.ai_family == AF_INET6) {
    return reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr.s6_addr;
  }
  const in_addr& ipv4 = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr;
  return {reinterpret_cast<const uint8_t*>(&ipv4), sizeof ipv4};
}

std::vector<std::string> FromHostsFile(const addrinfo& address) {
  const Bytes bytes = BytesOf(address);
  const std::string wanted(bytes.begin(), bytes.end());
  std::vector<std::string> names;
  std::ifstream file(_PATH_HOSTS);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || ParseIpLiteral(words[0]) != wanted) continue;
    for (size_t i = 1; i < words.size(); ++i) names.emplace_back(absl::StripSuffix(words[i], "."));
  }
  return names;
}

std::string ReverseDomain(const addrinfo& address) {
  const bool is_ipv4 = address.ai_family == AF_INET;
  std::string domain = is_ipv4 ? "in-addr.arpa" : "ip6.arpa";
  for (const unsigned byte : BytesOf(address)) {
    domain = is_ipv4 ? absl::StrCat(byte, ".", domain)
                     : absl::StrCat(absl::Hex(byte % 16), ".", absl::Hex(byte / 16), ".", domain);
  }
  return domain;
}

std::vector<std::string> FromDns(const addrinfo& address) {
  struct __res_state resolver {};
  if (res_ninit(&resolver) != 0) return {};
  const absl::Cleanup close = [&resolver] { res_nclose(&resolver); };
  std::vector<uint8_t> reply(NS_MAXMSG);
  const int size = res_nquery(&resolver, ReverseDomain(address).c_str(), ns_c_in, ns_t_ptr,
                              reply.data(), NS_MAXMSG);
  ns_msg message{};
  if (size < 0 || size > NS_MAXMSG || ns_initparse(reply.data(), size, &message) != 0) return {};
  std::vector<std::string> names;
  ns_rr record{};
  for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; ++i) {
    std::array<char, NS_MAXDNAME> name{};
    if (record.type == ns_t_ptr &&
        dn_expand(reply.data(), reply.data() + size, record.rdata, name.data(), name.size()) > 0 &&
        res_hnok(name.data()) != 0) {
      names.emplace_back(name.data());
    }
  }
  return names;
}

}  // namespace

std::string NameOf(const addrinfo& address, int flags) {
  std::array<char, NI_MAXHOST> name{};
  const int error =
      getnameinfo(address.ai_addr, address.ai_addrlen, name.data(), name.size(), nullptr, 0, flags);
  return error == 0 ? name.data() : "";
}

std::vector<std::string> ReverseNames(const addrinfo& address) {
  // This asks the sources that nsswitch.conf lists, and so shows which of them to believe.
  const std::string first = NameOf(address, NI_NAMEREQD);
  if (first.empty()) return {};
  std::vector<std::string> names = FromHostsFile(address);
  if (std::ranges::count(names, absl::StripSuffix(first, ".")) > 0) return names;
  names = FromDns(address);
  if (std::ranges::count(names, first) > 0) return names;
  return {first};
}

}  // namespace bulkhead::tls
