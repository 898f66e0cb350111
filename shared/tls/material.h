#pragma once

#include <string>

namespace bulkhead::tls {

// What the files of a TlsConfig held when they were last good. It includes private keys.
struct Material {
  bool operator==(const Material&) const = default;

  std::string cert;
  std::string key;
  std::string client_cert;
  std::string client_key;
  std::string authorities;  // The system's, if some are needed and no file names them.
  std::string crl;
};

}  // namespace bulkhead::tls
