#include "tools/ctl/client/target.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "shared/base/status.h"
#include "shared/discovery/srv.h"
#include "tools/ctl/cli/command.h"
#include "tools/ctl/text/console.h"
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
      std::cerr << "ignoring discovered insecure endpoint " << Quote(url.text) << '\n';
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

void ConnectionFlags::AddTo(Command& root) {
  root.Option("--endpoints", endpoints, "Members' client URLs or addresses, with commas between.")
      .Option("-d,--discovery-srv", discovery_srv,
              "Take the endpoints from this domain's SRV records.")
      .Option("--discovery-srv-name", discovery_srv_name,
              "Look up etcd-client-NAME in place of etcd-client.")
      .Option("--discovery-dns-servers", discovery_dns_servers,
              "Ask these, as IP or IP:port, for the SRV records.")
      .Option("--insecure-discovery", insecure_discovery,
              "If false, use only the https records, and require certificates for the domain.")
      .Option("--cacert", cacert, "The authorities that a server's certificate must come from.")
      .NotEmpty()
      .Option("--cert", cert, "The certificate to present.")
      .NotEmpty()
      .Option("--key", key, "Its private key.")
      .NotEmpty()
      .Option("--insecure-skip-tls-verify", insecure_skip_tls_verify,
              "Accept any certificate from a server.")
      .Option("--insecure-transport", insecure_transport,
              "If false, use TLS for an endpoint with no scheme.")
      .Option("--user", user, "NAME or NAME:PASSWORD. A missing password is asked for.")
      .Secret()
      .Option("--password", password, "The user's password, if --user holds only a name.")
      .Secret()
      .Option("--auth-jwt-token", auth_jwt_token, "A token to present instead of signing in.")
      .Secret()
      .Option("--dial-timeout", dial_timeout,
              "How long to wait for a connection before signing in or saving a snapshot.")
      .Option("--command-timeout", command_timeout,
              "How long a request may take. By default 5s, but no limit for txn, user, role, "
              "snapshot save and reading leases.")
      .Option("--keepalive-time", keepalive_time,
              "How often to ping: 10s at least, or 0 for never.")
      .Option("--keepalive-timeout", keepalive_timeout, "How long to wait for a ping's answer.")
      .Option("--max-request-bytes", max_request_bytes, "The largest request to send. 0 is 2 MiB.")
      .Option("--max-recv-bytes", max_recv_bytes, "The largest answer to accept. 0 is 2 GiB.")
      .Option("--debug", debug, "Print the settings, and each attempt, to standard error.");
}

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
  std::string text = endpoint;
  if (text.find("://") == std::string::npos) text = (secure ? "https://" : "http://") + text;
  const size_t host = text.find("://") + 3;
  if (text[host] == ':') text.insert(host, "localhost");
  return Url::Parse(text.substr(0, text.find('/', host)));
}

}  // namespace bulkhead::ctl
