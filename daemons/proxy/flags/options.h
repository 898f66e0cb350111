#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/time.h"
#include "shared/config/tls.h"
#include "shared/dial/credentials.h"

namespace bulkhead::proxy {

// The flags of both commands.
struct Options {
  // Whether an endpoint without a scheme is dialled with TLS.
  bool DialsTls() const {
    return !dial_tls.cert.empty() || !dial_tls.cacert.empty() || dial_tls.insecure_skip_tls_verify;
  }
  // The limit on a client's message, and on a watch fragment. A member adds the same margin.
  size_t MessageBytesMax() const { return static_cast<size_t>(max_send_bytes) + (512 << 10); }

  bool is_gateway = false;
  std::vector<std::string> warnings;

  std::string listen_addr = "127.0.0.1:23790";
  std::vector<std::string> endpoints = {"127.0.0.1:2379"};
  std::string discovery_srv;
  std::string discovery_srv_name;
  std::vector<std::string> dns_servers;
  bool insecure_discovery = false;
  Duration retry_delay = std::chrono::minutes(1);

  std::string advertise_client_url = "127.0.0.1:23790";
  std::string metrics_addr;
  std::vector<std::string> cors;
  std::vector<std::string> host_whitelist;
  std::string data_dir = "default.proxy";
  std::string key_prefix;
  std::string resolver_prefix;
  int resolver_ttl = 0;
  Duration sync_interval{};
  Duration dial_keepalive_time{};
  Duration dial_keepalive_timeout = std::chrono::seconds(20);
  bool permit_without_stream = false;
  int max_send_bytes = 3 << 19;
  int max_recv_bytes = INT32_MAX;
  uint32_t max_concurrent_streams = UINT32_MAX;
  Duration keepalive_min_time = std::chrono::seconds(5);
  Duration keepalive_interval = std::chrono::hours(2);
  Duration keepalive_timeout = std::chrono::seconds(20);
  bool ordered_reads = false;
  bool debug = false;
  bool log_calls = false;

  dial::TlsOptions dial_tls;
  bool lend_cert_identity = false;
  TlsConfig listen_tls;
  int self_signed_years = 1;
};

// Returns an exit status if there is nothing more to do, having printed the help or the error.
std::optional<int> ReadOptions(int argc, char** argv, Options& options);

}  // namespace bulkhead::proxy
