#pragma once

#include <absl/status/statusor.h>

#include <functional>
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

// New material is put to use in two steps, because parsing it can take seconds. Prepare runs on a
// thread of its own, and must own all that it reads. Its result runs on the loop, and is quick.
using Install = std::function<void()>;
using Prepare = std::function<absl::StatusOr<Install>(const Material&)>;

}  // namespace bulkhead::tls
