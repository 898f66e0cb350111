#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {
namespace {

// The flags that the client side and the peer side both have. `prefix` starts most of their names.
std::vector<Flag> SideFlags(TlsConfig Config::*side, const std::string& prefix,
                            const std::string& who) {
  const auto flag = [&](std::string name, const char* key, const char* default_value, auto field,
                        std::string help) {
    return Plain(std::move(name), default_value, Nested(side, field), std::move(help))
        .WithYamlKey(who + "-transport-security." + key);
  };
  const auto file = [&](const char* key, std::string TlsConfig::*field, std::string help) {
    return Path(flag(prefix + key, key, "", field, std::move(help)));
  };
  return {
      file("cert-file", &TlsConfig::cert_file, "The certificate shown to " + who + "s, in PEM."),
      file("key-file", &TlsConfig::key_file, "Its private key."),
      file("client-cert-file", &TlsConfig::client_cert_file,
           "The certificate to dial with, in place of --" + prefix + "cert-file."),
      file("client-key-file", &TlsConfig::client_key_file, "Its private key."),
      file("trusted-ca-file", &TlsConfig::trusted_ca_file,
           "Require of " + who + "s a certificate from one of these authorities."),
      flag(prefix + "client-cert-auth", "client-cert-auth", "false", &TlsConfig::client_cert_auth,
           "Require a certificate of " + who + "s."),
      flag(prefix + "auto-tls", "auto-tls", "false", &TlsConfig::auto_tls,
           "Make a self-signed certificate to show to " + who + "s."),
      Path(flag(who + "-crl-file", "crl-file", "", &TlsConfig::crl_file,
                "Refuse the " + who + " certificates that this list revokes.")),
      flag(who + "-cert-allowed-cn", "allowed-cn", "", &TlsConfig::allowed_cns,
           "A " + who + "'s certificate must have one of these common names."),
      flag(who + "-cert-allowed-hostname", "allowed-hostname", "", &TlsConfig::allowed_hostnames,
           "A " + who + "'s certificate must be valid for one of these hosts."),
  };
}

// One flag for both sides.
template <typename T>
Flag ForBothSides(std::string name, std::string default_value, T TlsConfig::*field,
                  std::string help) {
  Flag flag = Plain(std::move(name), std::move(default_value), Nested(&Config::client_tls, field),
                    std::move(help));
  flag.set = [field, set = std::move(flag.set)](std::string_view value, Settings& settings,
                                                Warnings& warnings) {
    absl::Status status = set(value, settings, warnings);
    settings.config.peer_tls.*field = settings.config.client_tls.*field;
    return status;
  };
  return flag;
}

}  // namespace

std::vector<Flag> TlsFlags() {
  std::vector<Flag> flags = SideFlags(&Config::client_tls, "", "client");
  const std::vector<Flag> peer = SideFlags(&Config::peer_tls, "peer-", "peer");
  flags.insert(flags.end(), peer.begin(), peer.end());
  flags.insert(
      flags.end(),
      {
          Plain("peer-skip-client-san-verification", "false",
                Nested(&Config::peer_tls, &TlsConfig::skip_client_san_verification),
                "Accept a peer whose certificate does not name the address that it dials from.")
              .WithYamlKey("peer-transport-security.skip-client-san-verification"),
          Plain("self-signed-cert-validity", "1", &Settings::self_signed_cert_validity,
                "Years for which a self-signed certificate is valid."),
          ForBothSides("cipher-suites", "", &TlsConfig::cipher_suites,
                       "The TLS 1.2 cipher suites to accept, by their IANA names."),
          OneOf({"", "TLS1.2", "TLS1.3"},
                ForBothSides("tls-min-version", "TLS1.2", &TlsConfig::min_version,
                             "TLS1.2 or TLS1.3.")),
          OneOf({"", "TLS1.2", "TLS1.3"},
                ForBothSides("tls-max-version", "", &TlsConfig::max_version,
                             "TLS1.2 or TLS1.3. Default: the newest.")),
      });
  return flags;
}

}  // namespace bulkhead::supervisor
