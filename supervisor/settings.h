#pragma once

#include <string>
#include <vector>

#include "shared/base/url.h"
#include "shared/config/config.h"
#include "supervisor/priority_settings.h"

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
  PrioritySettings priorities;

  std::string log_format;
  std::vector<std::string> log_outputs;

  // These become parts of `config` once every flag has been read.
  std::string auto_compaction_mode;
  std::string auto_compaction_retention;

  bool show_help = false;
  bool show_version = false;
};

}  // namespace bulkhead::supervisor
