#include "supervisor/settings/tls_settings.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "shared/base/status.h"
#include "shared/tls/ciphers.h"

namespace bulkhead::supervisor {
namespace {

using tls::Side;
using Warnings = std::vector<std::string>;

constexpr uint64_t kValidityYearsMax = 1000;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// Most of a side's flags begin with Prefix. The flags for revocation and allowed names begin with
// SidePrefix.
std::string Prefix(Side side) { return side == Side::kPeer ? "--peer-" : "--"; }
std::string SidePrefix(Side side) { return side == Side::kPeer ? "--peer-" : "--client-"; }

tls::FileFlags FlagsOf(Side side) {
  const std::string prefix = Prefix(side);
  return {prefix + "cert-file",       prefix + "key-file",        prefix + "client-cert-file",
          prefix + "client-key-file", prefix + "trusted-ca-file", SidePrefix(side) + "crl-file"};
}

bool HasCertificate(const TlsConfig& config) {
  return !config.cert_file.empty() || !config.key_file.empty();
}

bool VerifiesClients(const TlsConfig& config) {
  return config.client_cert_auth || !config.trusted_ca_file.empty();
}

bool NamesASecurePeer(const Config& config) {
  return std::ranges::any_of(config.initial_cluster, [](const auto& member) {
    return std::ranges::any_of(member.second, [](const std::string& text) {
      return Url::Parse(text).value_or(Url()).is_secure();
    });
  });
}

absl::Status CheckProtocol(const TlsConfig& config, bool is_used, Warnings& warnings) {
  if (config.min_version == "TLS1.3" && config.max_version == "TLS1.2") {
    return Refuse("--tls-min-version (TLS1.3) is greater than --tls-max-version (TLS1.2)");
  }
  const absl::StatusOr<std::string> list = tls::CipherList(config.cipher_suites);
  if (!list.ok()) return Refuse("--cipher-suites: ", list.status().message());
  if (config.min_version == "TLS1.3" && !config.cipher_suites.empty()) {
    return Refuse("--cipher-suites cannot be configured when --tls-min-version is TLS1.3");
  }
  if (is_used && list->empty() && config.max_version == "TLS1.2") {
    return Refuse("--cipher-suites names no usable TLS 1.2 suite, and --tls-max-version is TLS1.2");
  }
  for (const std::string& name : config.cipher_suites) {
    if (tls::IsBrokenCipher(name)) {
      warnings.push_back(absl::StrCat("--cipher-suites: ", name, " is unsafe and never offered"));
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveAutoTls(const Settings& settings, Side side, TlsConfig& config,
                            Warnings& warnings) {
  if (!config.auto_tls) return absl::OkStatus();
  const std::string prefix = Prefix(side);
  if (HasCertificate(config)) {
    warnings.push_back(absl::StrCat(prefix, "auto-tls does nothing: ", prefix, "cert-file is set"));
    config.auto_tls = false;
    return absl::OkStatus();
  }
  if (settings.self_signed_cert_validity == 0)
    return Refuse("--self-signed-cert-validity must be from 1 to ", kValidityYearsMax, " years");
  // etcd starts, and silently lets any peer in.
  if (side == Side::kPeer && VerifiesClients(config)) {
    return Refuse(
        "--peer-auto-tls cannot be used with --peer-client-cert-auth or --peer-trusted-ca-file: "
        "self-signed peers cannot be verified");
  }
  const std::string dir =
      settings.config.data_dir + (side == Side::kPeer ? "/fixtures/peer" : "/fixtures/client");
  config.cert_file = dir + "/cert.pem";
  config.key_file = dir + "/key.pem";
  return absl::OkStatus();
}

absl::Status CheckUrls(const Settings& settings, Side side, Warnings& warnings) {
  const TlsConfig& config = TlsOf(settings, side);
  const std::string prefix = Prefix(side);
  for (const Url& url : ListenUrlsOf(settings, side)) {
    if (url.is_secure() && !HasCertificate(config)) {
      return Refuse("listening on ", url.text, " needs ", prefix, "cert-file and ", prefix,
                    "key-file, or ", prefix, "auto-tls");
    }
    const bool is_metrics = std::ranges::count(settings.listen_metrics_urls, url.text, &Url::text);
    if (!url.is_secure() && !is_metrics && (HasCertificate(config) || VerifiesClients(config))) {
      warnings.push_back(url.text + " is served without TLS, to anyone who can reach it");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckVerification(const Settings& settings, Side side, Warnings& warnings) {
  const TlsConfig& config = TlsOf(settings, side);
  const std::string prefix = Prefix(side);
  const std::string who = SidePrefix(side);
  if (!config.allowed_cns.empty() && !config.allowed_hostnames.empty() &&
      TlsFilesOf(settings, side)) {
    return Refuse(who, "cert-allowed-cn and ", who, "cert-allowed-hostname are mutually exclusive");
  }
  if (config.client_cert_auth && config.trusted_ca_file.empty()) {
    warnings.push_back(absl::StrCat(prefix, "client-cert-auth without ", prefix,
                                    "trusted-ca-file trusts every authority of the system"));
  }
  for (const auto& [flag, given] : {std::pair("crl-file", !config.crl_file.empty()),
                                    {"cert-allowed-cn", !config.allowed_cns.empty()},
                                    {"cert-allowed-hostname", !config.allowed_hostnames.empty()}}) {
    if (!given || VerifiesClients(config)) continue;
    warnings.push_back(absl::StrCat(who, flag, " keeps nobody out: without ", prefix,
                                    "trusted-ca-file, no certificate is asked for"));
  }
  return absl::OkStatus();
}

absl::Status CheckFiles(const Settings& settings, Side side, Warnings& warnings) {
  Settings existing = settings;
  TlsConfig& config = side == Side::kPeer ? existing.config.peer_tls : existing.config.client_tls;
  if (config.auto_tls) config.cert_file = config.key_file = "";
  std::optional<tls::Files> files = TlsFilesOf(existing, side);
  if (!files) return absl::OkStatus();
  if (const absl::Status status = files->Load(); !status.ok()) return Refuse(status.message());
  const tls::FileFlags flags = FlagsOf(side);
  for (const auto& [flag, pem] : {std::pair(flags.cert, files->material().cert),
                                  {flags.client_cert, files->material().client_cert}}) {
    const absl::Status dates = pem.empty() ? absl::OkStatus() : tls::CheckDates(pem);
    if (!dates.ok()) warnings.push_back(absl::StrCat(flag, ": ", dates.message()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ResolveTls(Settings& settings, Warnings& warnings) {
  settings.self_signed_cert_validity =
      std::min(settings.self_signed_cert_validity, kValidityYearsMax);
  TlsConfig& client = settings.config.client_tls;
  RETURN_IF_ERROR(CheckProtocol(
      client, TlsFilesOf(settings, Side::kClient) || TlsFilesOf(settings, Side::kPeer), warnings));
  if (!client.client_cert_file.empty() || !client.client_key_file.empty()) {
    warnings.emplace_back(
        "--client-cert-file and --client-key-file do nothing: the JSON gateway dials nobody");
    client.client_cert_file = client.client_key_file = "";
  }
  for (const Side side : {Side::kClient, Side::kPeer}) {
    TlsConfig& config = side == Side::kPeer ? settings.config.peer_tls : client;
    RETURN_IF_ERROR(ResolveAutoTls(settings, side, config, warnings));
    RETURN_IF_ERROR(CheckUrls(settings, side, warnings));
    RETURN_IF_ERROR(CheckVerification(settings, side, warnings));
    RETURN_IF_ERROR(CheckFiles(settings, side, warnings));
  }
  return absl::OkStatus();
}

const TlsConfig& TlsOf(const Settings& settings, Side side) {
  return side == Side::kPeer ? settings.config.peer_tls : settings.config.client_tls;
}

std::vector<Url> ListenUrlsOf(const Settings& settings, Side side) {
  if (side == Side::kPeer) return settings.listen_peer_urls;
  std::vector<Url> urls = settings.listen_client_urls;
  for (const auto* more : {&settings.listen_client_http_urls, &settings.listen_metrics_urls}) {
    urls.insert(urls.end(), more->begin(), more->end());
  }
  return urls;
}

std::optional<tls::Files> TlsFilesOf(const Settings& settings, Side side) {
  const TlsConfig& config = TlsOf(settings, side);
  const bool listens = std::ranges::any_of(ListenUrlsOf(settings, side), &Url::is_secure);
  // A member with a plain peer port dials TLS ones while its cluster changes over.
  const bool dials =
      side == Side::kPeer && (HasCertificate(config) || !config.client_cert_file.empty() ||
                              !config.trusted_ca_file.empty() || NamesASecurePeer(settings.config));
  if (!listens && !dials) return std::nullopt;
  return tls::Files(config, FlagsOf(side), config.client_cert_auth || (dials && !config.auto_tls));
}

}  // namespace bulkhead::supervisor
