#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> DiscoveryFlags() {
  using Options = discovery::Options;
  const auto plain = [](const char* name, const char* default_value, auto field, const char* help) {
    return Plain(name, default_value, Nested(&Settings::discovery, field), help);
  };
  // A flag of the v3 protocol, and its key.
  const auto v3 = [&](const char* name, const std::string& key, const char* default_value,
                      auto field, const char* help) {
    return plain(name, default_value, field, help).WithYamlKey("discovery-config." + key);
  };
  return {
      plain("discovery-srv", "", &Options::srv_domain,
            "Find the members in this domain's SRV records, at the first start."),
      plain("discovery-srv-name", "", &Options::srv_name,
            "Look up etcd-server-NAME in place of etcd-server."),
      plain(
          "discovery-dns-servers", "", &Options::dns_servers,
          "Ask these, as IP or IP:port, for the SRV records. Default: those in /etc/resolv.conf."),
      v3("discovery-endpoints", "endpoints", "", &Options::endpoints,
         "Meet the members at this running cluster, at the first start."),
      v3("discovery-token", "token", "", &Options::token, "The new cluster's name there.").Secret(),
      ZeroIfNegative(v3("discovery-dial-timeout", "dial-timeout", "2s", &Options::dial_timeout,
                        "Try the next endpoint if one does not connect in this time.")),
      ZeroIfNegative(v3("discovery-request-timeout", "request-timeout", "5s",
                        &Options::request_timeout, "Or if it does not answer in this time.")),
      ZeroIfNegative(v3(
          "discovery-keepalive-time", "keepalive-time", "2s", &Options::keepalive_time,
          "Ping an endpoint that is silent this long during a call, but at most every 10s. 0 never "
          "does.")),
      ZeroIfNegative(v3("discovery-keepalive-timeout", "keepalive-timeout", "6s",
                        &Options::keepalive_timeout,
                        "Give up the connection if that ping gets no answer in this time.")),
      v3("discovery-insecure-transport", "secure.insecure-transport", "true",
         &Options::insecure_transport,
         "Use no TLS for an endpoint without a scheme, unless another flag here asks for it."),
      v3("discovery-insecure-skip-tls-verify", "secure.insecure-skip-tls-verify", "false",
         &Options::skip_tls_verify, "Accept any certificate from an endpoint."),
      Path(v3("discovery-cert", "secure.cert", "", &Options::cert_file,
              "The certificate to show to the endpoints.")),
      Path(v3("discovery-key", "secure.key", "", &Options::key_file, "Its private key.")),
      Path(v3("discovery-cacert", "secure.cacert", "", &Options::ca_file,
              "The authorities to trust there. Default: the system's.")),
      v3("discovery-server-name", "secure.server-name", "", &Options::server_name,
         "The name to expect in their certificates. Default: each one's host."),
      v3("discovery-user", "auth.username", "", &Options::user,
         "Who to log in as, as name or name:password.")
          .Secret(),
      v3("discovery-password", "auth.password", "", &Options::password, "That user's password.")
          .Secret(),
      v3("discovery-auth-token", "auth.token", "", &Options::auth_token,
         "A token to use in place of a user.")
          .Secret(),
      Plain(
          "discovery", "", &Settings::v2_discovery_url,
          "The v2 protocol is gone. A first start with this is refused, and later ones ignore it.")
          .Secret(),
  };
}

}  // namespace bulkhead::supervisor
