#pragma once

#include <string>
#include <vector>

namespace bulkhead {

// The TLS settings of the client side, which the metrics ports share, or of the peer side. Paths
// are absolute. With --auto-tls, `cert_file` and `key_file` name what the supervisor has made.
struct TlsConfig {
  std::string cert_file;
  std::string key_file;
  // For the connections that we dial, in place of the two above.
  std::string client_cert_file;
  std::string client_key_file;
  std::string trusted_ca_file;
  std::string crl_file;
  bool client_cert_auth = false;
  bool auto_tls = false;
  std::vector<std::string> allowed_cns;
  std::vector<std::string> allowed_hostnames;
  bool skip_client_san_verification = false;

  std::vector<std::string> cipher_suites;  // By Go's names.
  std::string min_version = "TLS1.2";
  std::string max_version;  // Empty for the newest.
};

}  // namespace bulkhead
