#include "daemons/proxy/endpoints/endpoints.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <utility>

#include "daemons/proxy/endpoints/fetch.h"
#include "shared/base/flag_text.h"
#include "shared/base/listen.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::proxy {
namespace {

using discovery::Target;

// Checks that a discovered member has a certificate for the domain. Otherwise whoever can forge a
// DNS answer could name a host of their own.
absl::Status VerifyMember(const Url& url, const Options& options, discovery::Resolver& resolver) {
  if (!url.is_secure()) return absl::PermissionDeniedError("it is not https");
  const std::string domain(absl::StripSuffix(options.discovery_srv, "."));
  std::vector<std::string> names = {domain};
  if (absl::EndsWithIgnoreCase(url.host, "." + domain)) names.push_back(url.host);
  const auto addresses = resolver.LookUpAddresses(url.host);
  RETURN_IF_ERROR(addresses.status());
  dial::TlsOptions tls = options.dial_tls;
  tls.insecure_skip_tls_verify = false;
  absl::Status status = absl::NotFoundError("its host has no address");
  for (const std::string& address : *addresses) {
    Url numeric = url;
    numeric.host = address;
    status = CheckServer(numeric, tls, names);
    if (status.ok()) break;
  }
  return status;
}

absl::StatusOr<std::vector<Target>> Discover(const Options& options) {
  auto resolver = discovery::Resolver::Open(options.dns_servers);
  RETURN_IF_ERROR(resolver.status());
  auto targets = discovery::LookUpTargets(*resolver, "etcd-client", options.discovery_srv_name,
                                          options.discovery_srv);
  if (!targets.ok() || options.insecure_discovery) return targets;
  std::erase_if(*targets, [&](const Target& target) {
    const absl::Status status = VerifyMember(target.url, options, *resolver);
    if (!status.ok())
      log::Warn("ignoring an SRV record", {{"endpoint", target.url.text}, {"error", status}});
    return !status.ok();
  });
  if (!targets->empty()) return targets;
  return absl::FailedPreconditionError(
      "no SRV record leads to a member with a certificate for --discovery-srv; "
      "--insecure-discovery skips this check");
}

// A URL's IP addresses, as text.
std::vector<std::string> HostsOf(const Url& url) {
  std::vector<std::string> hosts;
  for (const SocketAddress& address : AddressesOf(url)) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(address.get(), address.size, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0)
      hosts.emplace_back(text.data());
  }
  return hosts;
}

// Replaces a host name, other than localhost, with its first IP address.
Url Numeric(Url url) {
  if (url.host.empty() || url.host == "localhost") return url;
  if (const auto hosts = HostsOf(url); !hosts.empty()) url.host = hosts.front();
  return url;
}

bool IsOwn(const Url& listen_url, const Url& endpoint) {
  if (listen_url.port != endpoint.port) return false;
  if (listen_url.host == endpoint.host) return true;
  if (listen_url.is_unix() || endpoint.is_unix()) return false;
  const std::string own = Numeric(listen_url).host;
  const bool is_any = own.empty() || own == "0.0.0.0" || own == "::";
  return std::ranges::any_of(HostsOf(endpoint), [&](const std::string& host) {
    return host == own || (own == "localhost" && host == "127.0.0.1") ||
           (is_any && (host.starts_with("127.") || host == "::1"));
  });
}

}  // namespace

absl::StatusOr<Url> ParseAddress(const char* flag, const std::string& text, bool secure) {
  auto url = Url::Parse(WithScheme(ToStd(absl::StripSuffix(text, "/")), secure));
  if (url.ok()) return url;
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", url.status().message()));
}

absl::StatusOr<Fd> Listen(const char* flag, const Url& url) {
  absl::StatusOr<Fd> socket =
      url.is_unix() ? ListenOnUnix(url.host) : ListenOnTcp(Numeric(url), false);
  if (socket.ok()) return socket;
  return absl::Status(socket.status().code(), absl::StrCat("cannot listen on ", url.text, " (",
                                                           flag, "): ", socket.status().message()));
}

absl::Status RefuseLoop(const Url& listen_url, const Url& endpoint) {
  if (!IsOwn(listen_url, endpoint)) return absl::OkStatus();
  return absl::InvalidArgumentError("the endpoint " + endpoint.text + " is --listen-addr");
}

absl::StatusOr<std::vector<Target>> FindEndpoints(const Options& options) {
  if (!options.discovery_srv.empty()) return Discover(options);
  std::vector<Target> targets;
  for (const std::string& text : options.endpoints) {
    absl::StatusOr<Url> url = ParseAddress("--endpoints", text, options.DialsTls());
    RETURN_IF_ERROR(url.status());
    targets.push_back({.url = *std::move(url)});
  }
  if (targets.empty()) return absl::InvalidArgumentError("--endpoints is empty");
  return targets;
}

}  // namespace bulkhead::proxy
