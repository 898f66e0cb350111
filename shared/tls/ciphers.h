#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

// Cipher suites and protocol versions, by the names that etcd's flags use.
namespace bulkhead::tls {

// OpenSSL's list for TLS 1.2: the named suites that we have, or the default ones if none is named.
// It is empty if only others are named. As in Go, TLS 1.3's suites are not a matter of choice.
absl::StatusOr<std::string> CipherList(const std::vector<std::string>& names);

// Go knows it, but it is RC4 or 3DES, which are never offered.
bool IsBrokenCipher(std::string_view name);

// OpenSSL's number for "TLS1.2" or "TLS1.3", and zero for an empty name.
absl::StatusOr<int> ParseVersion(std::string_view name);

}  // namespace bulkhead::tls
