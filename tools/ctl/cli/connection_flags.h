#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "shared/base/time.h"

namespace bulkhead::ctl {

// etcdctl's flags for reaching a cluster.
struct ConnectionFlags {
  Duration CommandTimeout() const {
    return command_timeout == Duration::zero() ? std::chrono::seconds(5) : command_timeout;
  }

  std::vector<std::string> endpoints = {"127.0.0.1:2379"};
  std::string discovery_srv;
  std::string discovery_srv_name;
  std::vector<std::string> discovery_dns_servers;
  bool insecure_discovery = true;
  std::string cacert;
  std::string cert;
  std::string key;
  bool insecure_skip_tls_verify = false;
  bool insecure_transport = true;
  std::string user;
  std::string password;
  std::string auth_jwt_token;
  Duration dial_timeout = std::chrono::seconds(2);
  Duration command_timeout{};  // Zero leaves it to the command.
  Duration keepalive_time = std::chrono::seconds(2);
  Duration keepalive_timeout = std::chrono::seconds(6);
  int64_t max_request_bytes = 0;
  int64_t max_recv_bytes = 0;
  bool debug = false;

  bool is_destination = false;  // Of make-mirror, whose flags begin with --dest-.
};

}  // namespace bulkhead::ctl
