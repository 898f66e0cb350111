#include "supervisor/settings/discovery_settings.h"

#include <absl/strings/str_cat.h>

#include <filesystem>

#include "shared/base/flag_text.h"
#include "shared/config/initial_cluster.h"
#include "supervisor/settings/flag_values.h"

namespace bulkhead::supervisor {
namespace {

absl::Status Refuse(absl::string_view why) { return absl::FailedPreconditionError(why); }

absl::Status ResolveEndpoints(discovery::Options& options) {
  const bool wants_tls = !options.insecure_transport || options.skip_tls_verify ||
                         !options.cert_file.empty() || !options.ca_file.empty() ||
                         !options.server_name.empty();
  for (std::string& endpoint : options.endpoints) {
    endpoint = WithScheme(endpoint, wants_tls);
    std::vector<Url> urls;
    if (const absl::Status status = ParseValue(endpoint, urls); !status.ok())
      return Refuse(absl::StrCat("--discovery-endpoints: ", status.message()));
    endpoint = FormatValue(urls);
  }
  return absl::OkStatus();
}

}  // namespace

bool HasMember(const Config& config) {
  std::error_code ignored;
  return std::filesystem::exists(config.data_dir + "/member", ignored);
}

absl::Status ResolveDiscovery(Settings& settings) {
  discovery::Options& options = settings.discovery;
  const bool by_dns = !options.srv_domain.empty();
  const bool by_registry = !options.endpoints.empty();
  if ((by_dns && by_registry) || (options.enabled() && !settings.config.initial_cluster.empty())) {
    return Refuse(
        "multiple discovery or bootstrap flags are set. Choose one of --initial-cluster, "
        "--discovery-endpoints or --discovery-srv");
  }
  if (by_registry == options.token.empty())
    return Refuse("both --discovery-token and --discovery-endpoints must be set");
  // A later start reads neither flag.
  if (!by_dns && !options.srv_name.empty() && settings.config.initial_cluster.empty() &&
      !by_registry && !HasMember(settings.config))
    return Refuse("--discovery-srv-name needs --discovery-srv");
  if (!by_registry) return absl::OkStatus();
  if (options.cert_file.empty() != options.key_file.empty())
    return Refuse("both --discovery-cert and --discovery-key must be set");
  if (options.dial_timeout == Duration{} || options.request_timeout == Duration{})
    return Refuse("--discovery-dial-timeout and --discovery-request-timeout must be above 0");
  if (!options.user.empty() && options.password.empty()) {
    const size_t colon = options.user.find(':');
    if (colon == std::string::npos) return Refuse("--discovery-user needs --discovery-password");
    options.password = options.user.substr(colon + 1);
    options.user.resize(colon);
  }
  return ResolveEndpoints(options);
}

absl::Status CheckFirstStart(const Settings& settings) {
  const Config& config = settings.config;
  if (!settings.v2_discovery_url.empty())
    return Refuse(
        "--discovery needs the v2 protocol, which is gone; use --discovery-endpoints and "
        "--discovery-token");
  if (!settings.discovery.enabled()) return CheckInitialCluster(config);
  if (settings.discovery.endpoints.empty()) return absl::OkStatus();
  if (config.join_existing)
    return Refuse(
        "--discovery-endpoints only founds a cluster; to join one, use --initial-cluster");
  if (config.name.find_first_of("=,") != std::string::npos)
    return Refuse("with --discovery-endpoints, --name cannot hold = or a comma");
  return absl::OkStatus();
}

}  // namespace bulkhead::supervisor
