#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/tls/names.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {

// The fields of a certificate that decide whether a path through it is valid (RFC 5280, section 6),
// read as Go's crypto/x509 reads them. The certificate must outlive its profile.
struct Profile {
  static constexpr int64_t kUnlimited = INT64_MAX;

  // Fails if Go would not parse the certificate. The message is meant to follow the certificate's
  // name.
  static absl::StatusOr<Profile> Of(X509* certificate);

  X509* certificate = nullptr;
  std::string_view subject;  // In DER, as is the issuer. Names match only byte for byte.
  std::string_view issuer;
  std::string subject_key_id;
  std::string authority_key_id;

  bool is_version3 = false;
  bool is_authority = false;
  int64_t path_length_max = kUnlimited;
  bool may_sign_certificates = true;
  bool for_clients = true;
  bool for_servers = true;
  bool has_unknown_critical_extension = false;

  std::string_view raw_names;  // The extension that `names` come from.
  Names names;
  std::optional<NameConstraints> name_constraints;

  std::vector<std::string> policies;  // Object identifiers, in DER.
  std::vector<std::pair<std::string, std::string>> policy_mappings;
  int64_t require_explicit_policy = kUnlimited;
  int64_t inhibit_policy_mapping = kUnlimited;
  int64_t inhibit_any_policy = kUnlimited;
};

// From the leaf to a trusted authority.
using Path = std::vector<const Profile*>;

}  // namespace bulkhead::tls
