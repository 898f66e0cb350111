#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shared/config/tls.h"
#include "shared/tls/material.h"
#include "shared/tls/path.h"
#include "shared/tls/revocations.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {

// Whose certificates we accept, on the connections that we take and those that we make. It never
// changes, reads no file, and may be used from any thread.
class Trust {
 public:
  static absl::StatusOr<std::shared_ptr<const Trust>> Make(const TlsConfig& config,
                                                           const Material& material);

  // Checks the authority, dates, usage, revocation and allowed names of what the other end sent.
  // An error names the cause, and sets `x509_error`, from which OpenSSL chooses its alert.
  absl::Status Verify(const Chain& chain, Role role, int* x509_error = nullptr) const;
  absl::Status CheckRevocation(const Chain& chain) const;
  // Like Verify, for a chain that was accepted earlier. Dates are ignored, because a connection may
  // outlast its certificate.
  absl::Status VerifyAgain(const Chain& chain, Role role) const;

  bool HasAllAuthoritiesOf(const Trust& other) const;

 private:
  Trust() = default;
  absl::Status VerifyAt(std::optional<absl::Time> now, const Chain& chain, Role role,
                        int& error) const;
  absl::Status BlameSkipped(const Chain& chain) const;
  absl::Status CheckNames(X509* leaf) const;

  std::vector<Certificate> certificates_;  // What `authorities_` points into.
  Pool authorities_;
  std::vector<std::pair<const X509*, std::string>> skipped_;  // Malformed authorities, and why.
  Revocations revoked_;
  std::vector<std::string> allowed_cns_;
  std::vector<std::string> allowed_hostnames_;
};

}  // namespace bulkhead::tls
