#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <string>
#include <vector>

namespace bulkhead::tls {

struct SelfSigned {
  std::string cert;  // Both in PEM.
  std::string key;
};

// For a server or a client. Each host is a name or an IP address.
SelfSigned MakeSelfSigned(const std::vector<std::string>& hosts, absl::Duration validity);

// Leaves the two files, which share a directory, as they are if they hold a matching pair that will
// last another day. Otherwise writes a new pair, which only its owner can read.
absl::Status KeepSelfSigned(const std::string& cert_file, const std::string& key_file,
                            const std::vector<std::string>& hosts, absl::Duration validity);

}  // namespace bulkhead::tls
