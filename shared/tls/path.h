#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "shared/tls/profile.h"

// Finds a path from a certificate to a trusted authority, and so accepts the chains that Go's
// crypto/x509 accepts. OpenSSL's verifier cannot: it picks one issuer for each certificate before
// it checks any signature, and never goes back to try another.
namespace bulkhead::tls {

enum class Role : uint8_t { kClient, kServer };

// Certificates that may have issued others. They must outlive the pool.
class Pool {
 public:
  void Add(Profile profile);
  bool Contains(const X509* certificate) const;
  bool ContainsAllOf(const Pool& other) const;
  // The certificates whose subject is `child`'s issuer, ordered by how well their key ids match.
  std::vector<const Profile*> IssuersOf(const Profile& child) const;

 private:
  std::set<std::string> fingerprints_;
  std::multimap<std::string_view, Profile> by_subject_;
};

// `chain` is not empty. Without `now`, dates do not count. An error names the certificate and the
// cause, and sets `x509_error`. The work is bounded, whatever the chain.
absl::Status VerifyChain(const Chain& chain, const Pool& authorities, Role role,
                         std::optional<absl::Time> now, int& x509_error);

}  // namespace bulkhead::tls
