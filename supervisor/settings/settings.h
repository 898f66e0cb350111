#pragma once

#include <string>
#include <vector>

#include "shared/base/url.h"
#include "shared/config/config.h"
#include "shared/discovery/options.h"
#include "supervisor/settings/log_options.h"
#include "supervisor/settings/priority_settings.h"

namespace bulkhead::supervisor {

// All that the flags say: the daemons' Config, and what only the supervisor needs.
struct Settings {
  Config config;

  std::vector<Url> listen_peer_urls;
  std::vector<Url> listen_client_urls;
  std::vector<Url> listen_client_http_urls;
  std::vector<Url> listen_metrics_urls;
  bool socket_reuse_port = false;
  uint64_t self_signed_cert_validity = 1;  // Years.
  uint64_t frontends = 1;
  Duration daemon_hang_timeout{};
  Duration upgrade_timeout{};
  PrioritySettings priorities;

  std::string log_format;
  std::vector<std::string> log_outputs;
  bool enable_log_rotation = false;
  LogRotation log_rotation;

  discovery::Options discovery;
  std::string v2_discovery_url;

  // These become parts of `config` once every flag has been read.
  std::string auto_compaction_mode;
  std::string auto_compaction_retention;

  // Every setting as it was resolved, a line each, in the form of flags. Secrets are masked.
  std::string description;

  std::string config_file;
  std::vector<std::string> environment_files;
  bool check_config = false;
  bool show_help = false;
  bool show_version = false;
};

}  // namespace bulkhead::supervisor
