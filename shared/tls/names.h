#pragma once

#include <absl/status/status.h>
#include <openssl/x509v3.h>

#include <cstddef>
#include <string>
#include <vector>

// Alternative names, and an authority's constraints on them, by the rules of Go's crypto/x509.
namespace bulkhead::tls {

struct Names {
  // Returns false for a kind of name that is not listed here.
  bool Add(const GENERAL_NAME* name);
  size_t size() const { return dns.size() + addresses.size() + emails.size() + uris.size(); }

  std::vector<std::string> dns;
  std::vector<std::string> addresses;  // In binary. In a constraint, a mask follows.
  std::vector<std::string> emails;
  std::vector<std::string> uris;  // In a constraint, domains.
};

struct NameConstraints {
  Names permitted;
  Names excluded;
};

bool AreWellFormed(const Names& names);
bool AreWellFormed(const NameConstraints& constraints);

// Takes time proportional to names.size() times the number of constraints. An error's message is a
// predicate ("has the name..."), to be put after a description of the certificate.
absl::Status CheckConstraints(const Names& names, const NameConstraints& constraints);

bool IsAddress(const std::string& host);
// Whether a name covers this host name or IP address.
bool Covers(const Names& names, const std::string& host);

}  // namespace bulkhead::tls
