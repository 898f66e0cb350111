#include "tools/ctl/client/target.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "shared/base/flag_text.h"
#include "shared/base/status.h"
#include "shared/dial/grpc_log.h"
#include "shared/discovery/srv.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/exit.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

absl::Status Discover(ConnectionFlags& flags) {
  auto resolver = discovery::Resolver::Open(flags.discovery_dns_servers);
  RETURN_IF_ERROR(resolver.status());
  const auto urls = discovery::LookUpService(*resolver, "etcd-client", flags.discovery_srv_name,
                                             flags.discovery_srv);
  RETURN_IF_ERROR(urls.status());
  flags.endpoints.clear();
  for (const Url& url : *urls) {
    if (url.is_secure() || flags.insecure_discovery) {
      flags.endpoints.push_back(url.text);
    } else {
      std::cerr << "ignoring discovered insecure endpoint " << GoQuote(url.text) << '\n';
    }
  }
  return absl::OkStatus();
}

absl::Status FindPassword(ConnectionFlags& flags) {
  if (!flags.auth_jwt_token.empty()) {
    flags.user.clear();
    // gRPC aborts on such a header.
    const auto is_printable = [](unsigned char byte) { return absl::ascii_isprint(byte); };
    if (!std::all_of(flags.auth_jwt_token.begin(), flags.auth_jwt_token.end(), is_printable))
      return BadArguments("--auth-jwt-token has a character that no token has");
  }
  if (flags.user.empty() || !flags.password.empty()) return absl::OkStatus();
  if (const size_t colon = flags.user.find(':'); colon != std::string::npos) {
    flags.password = flags.user.substr(colon + 1);
    flags.user.resize(colon);
    return absl::OkStatus();
  }
  const auto typed = AskPassword(flags.is_destination ? "Destination Password: " : "Password: ");
  flags.password = typed.value_or("");
  return typed.status();
}

}  // namespace

absl::StatusOr<Target> Target::Resolve(const ConnectionFlags& given) {
  ConnectionFlags flags = given;
  if (!flags.discovery_srv.empty()) RETURN_IF_ERROR(Discover(flags));
  if (flags.endpoints.empty()) return Exit(kExitBadConnection, "there is no endpoint to use");
  dial::QuietenGrpc();
  Target target{flags, std::nullopt, flags.insecure_discovery ? "" : flags.discovery_srv};
  const auto is_secure = [&target](const std::string& endpoint) {
    const absl::StatusOr<Url> url = target.UrlOf(endpoint);
    return url.ok() && url->is_secure();
  };
  if (!flags.cacert.empty() || !flags.cert.empty() || !flags.key.empty() ||
      std::any_of(flags.endpoints.begin(), flags.endpoints.end(), is_secure)) {
    RETURN_IF_ERROR(target.LoadCredentials());
  }
  RETURN_IF_ERROR(FindPassword(target.flags));
  return target;
}

absl::Status Target::LoadCredentials() {
  if (credentials) return absl::OkStatus();
  const auto read =
      dial::Credentials::Read({flags.cert, flags.key, flags.cacert, flags.insecure_skip_tls_verify,
                               flags.is_destination ? "--dest-" : "--"});
  if (read.ok()) credentials = *read;
  return OrExit(kExitBadArguments, read.status());
}

Target Target::At(const std::string& endpoint) const {
  Target one = *this;
  one.flags.endpoints = {endpoint};
  return one;
}

absl::StatusOr<Url> Target::UrlOf(const std::string& endpoint) const {
  if (endpoint.starts_with("unix:") || endpoint.starts_with("unixs:")) return Url::Parse(endpoint);
  const bool secure = !flags.cacert.empty() || !flags.cert.empty() || !flags.key.empty() ||
                      flags.insecure_skip_tls_verify || !flags.insecure_transport;
  std::string text = WithScheme(endpoint, secure);
  const size_t host = text.find("://") + 3;
  if (text[host] == ':') text.insert(host, "localhost");
  return Url::Parse(text.substr(0, text.find('/', host)));
}

}  // namespace bulkhead::ctl
