#include "shared/tls/trust.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "shared/base/status.h"

namespace bulkhead::tls {

absl::StatusOr<std::shared_ptr<const Trust>> Trust::Make(const TlsConfig& config,
                                                         const Material& material) {
  std::shared_ptr<Trust> trust(new Trust);
  trust->allowed_cns_ = config.allowed_cns;
  trust->allowed_hostnames_ = config.allowed_hostnames;
  if (!material.authorities.empty()) {
    auto authorities = ParseCertificates(material.authorities);
    RETURN_IF_ERROR(authorities.status());
    trust->certificates_ = *std::move(authorities);
  }
  for (X509* authority : Borrow(trust->certificates_)) {
    // A system's bundle may hold some that Go would skip too.
    auto profile = Profile::Of(authority);
    if (profile.ok()) {
      trust->authorities_.Add(*std::move(profile));
    } else {
      trust->skipped_.emplace_back(authority, profile.status().message());
    }
  }
  if (!material.crl.empty()) {
    auto revoked = Revocations::Parse(material.crl);
    RETURN_IF_ERROR(revoked.status());
    trust->revoked_ = *std::move(revoked);
  }
  return trust;
}

bool Trust::HasAllAuthoritiesOf(const Trust& other) const {
  return authorities_.ContainsAllOf(other.authorities_);
}

absl::Status Trust::Verify(const Chain& chain, Role role, int* x509_error) const {
  int unwanted = 0;
  return VerifyAt(absl::Now(), chain, role, x509_error == nullptr ? unwanted : *x509_error);
}

absl::Status Trust::VerifyAgain(const Chain& chain, Role role) const {
  int unwanted = 0;
  return VerifyAt(std::nullopt, chain, role, unwanted);
}

absl::Status Trust::VerifyAt(std::optional<absl::Time> now, const Chain& chain, Role role,
                             int& error) const {
  error = X509_V_ERR_CERT_REJECTED;
  if (chain.empty()) return absl::UnauthenticatedError("no certificate was presented");
  if (absl::Status status = VerifyChain(chain, authorities_, role, now, error); !status.ok()) {
    if (error == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY) RETURN_IF_ERROR(BlameSkipped(chain));
    return status;
  }
  RETURN_IF_ERROR(CheckNames(chain.front()));
  error = X509_V_ERR_CERT_REVOKED;
  RETURN_IF_ERROR(CheckRevocation(chain));
  error = X509_V_OK;
  return absl::OkStatus();
}

// "Unknown authority" would puzzle an operator who sees it in the bundle.
absl::Status Trust::BlameSkipped(const Chain& chain) const {
  for (const auto& [authority, why] : skipped_) {
    for (const X509* each : chain) {
      if (X509_NAME_cmp(X509_get_issuer_name(each), X509_get_subject_name(authority)) == 0) {
        return Refusal(authority, "in the bundle " + why);
      }
    }
  }
  return absl::OkStatus();
}

// As in etcd, the list is trusted as the operator's own file, and a serial number alone decides.
absl::Status Trust::CheckRevocation(const Chain& chain) const {
  for (const X509* certificate : chain) {
    if (revoked_.Contains(certificate)) return Refusal(certificate, "is revoked");
  }
  return absl::OkStatus();
}

absl::Status Trust::CheckNames(X509* leaf) const {
  if (!allowed_cns_.empty() && std::ranges::count(allowed_cns_, CommonName(leaf)) == 0) {
    return Refusal(leaf, "has a common name that is not allowed");
  }
  const auto covered = [leaf](const std::string& host) { return IsValidFor(leaf, host); };
  if (!allowed_hostnames_.empty() && std::ranges::none_of(allowed_hostnames_, covered)) {
    return Refusal(leaf, "is not valid for any allowed hostname");
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::tls
