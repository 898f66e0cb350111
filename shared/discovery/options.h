#pragma once

#include <map>
#include <string>
#include <vector>

#include "shared/base/time.h"

// How a member with no log finds the others.
namespace bulkhead::discovery {

using Members = std::map<std::string, std::vector<std::string>>;  // Sorted peer URLs, by name.

// The --discovery-* flags.
struct Options {
  bool enabled() const { return !srv_domain.empty() || !endpoints.empty(); }

  std::string srv_domain;
  std::string srv_name;
  std::vector<std::string> dns_servers;

  std::vector<std::string> endpoints;
  std::string token;
  Duration dial_timeout{};
  Duration request_timeout{};
  Duration keepalive_time{};
  Duration keepalive_timeout{};
  bool insecure_transport = true;
  bool skip_tls_verify = false;
  std::string cert_file;
  std::string key_file;
  std::string ca_file;
  std::string server_name;
  std::string user;
  std::string password;
  std::string auth_token;
};

// A member that is looking for its cluster.
struct Job {
  Options options;
  std::string name;
  std::vector<std::string> peer_urls;
  // Peers' certificates are checked against the system's authorities, which vouch for any domain.
  bool trusts_public_authorities = false;
};

}  // namespace bulkhead::discovery
