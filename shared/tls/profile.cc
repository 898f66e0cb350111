#include "shared/tls/profile.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <set>

namespace bulkhead::tls {
namespace {

void FreeMappings(POLICY_MAPPINGS* mappings) {
  sk_POLICY_MAPPING_pop_free(mappings, POLICY_MAPPING_free);
}

template <typename T, auto kFree>
Owned<T, kFree> Decode(X509_EXTENSION* extension) {
  return Owned<T, kFree>(static_cast<T*>(X509V3_EXT_d2i(extension)));
}

std::string Der(const ASN1_OBJECT* object) {
  return {reinterpret_cast<const char*>(OBJ_get0_data(object)), OBJ_length(object)};
}

std::string_view Der(const X509_NAME* name) {
  const unsigned char* bytes = nullptr;
  size_t size = 0;
  if (X509_NAME_get0_der(name, &bytes, &size) != 1) return {};
  return {reinterpret_cast<const char*>(bytes), size};
}

bool IsSound(const X509_NAME* name) {
  const auto is_printable = [](char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view(" '()+,-./:=?*&").find(c) != std::string_view::npos;
  };
  const auto is_numeric = [](char c) { return absl::ascii_isdigit(c) || c == ' '; };
  for (int i = 0; i < X509_NAME_entry_count(name); ++i) {
    const ASN1_STRING* value = X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, i));
    const int type = ASN1_STRING_type(value);
    const std::string_view text = View(value);
    const bool sound =
        type == V_ASN1_UTF8STRING || type == V_ASN1_T61STRING || type == V_ASN1_BMPSTRING ||
        (type == V_ASN1_PRINTABLESTRING && std::ranges::all_of(text, is_printable)) ||
        (type == V_ASN1_NUMERICSTRING && std::ranges::all_of(text, is_numeric)) ||
        (type == V_ASN1_IA5STRING && std::ranges::all_of(text, absl::ascii_isascii));
    if (!sound) return false;
  }
  return true;
}

bool HasUnknownCurve(const X509* certificate) {
  ASN1_OBJECT* algorithm = nullptr;
  X509_ALGOR* details = nullptr;
  X509_PUBKEY_get0_param(&algorithm, nullptr, nullptr, &details, X509_get_X509_PUBKEY(certificate));
  if (OBJ_obj2nid(algorithm) != NID_X9_62_id_ecPublicKey) return false;
  int type = 0;
  const void* parameter = nullptr;
  X509_ALGOR_get0(nullptr, &type, &parameter, details);
  if (type != V_ASN1_OBJECT) return true;
  const int curve = OBJ_obj2nid(static_cast<const ASN1_OBJECT*>(parameter));
  return curve != NID_secp224r1 && curve != NID_X9_62_prime256v1 && curve != NID_secp384r1 &&
         curve != NID_secp521r1;
}

// An absent or negative count sets no limit.
bool ReadLimit(const ASN1_INTEGER* number, int64_t& limit) {
  int64_t value = -1;
  if (number != nullptr && ASN1_INTEGER_get_int64(&value, number) != 1) return false;
  if (value >= 0) limit = value;
  return true;
}

// Each of these returns whether the extension is well-formed.

bool ReadBasicConstraints(X509_EXTENSION* extension, Profile& profile) {
  const auto basic = Decode<BASIC_CONSTRAINTS, BASIC_CONSTRAINTS_free>(extension);
  if (!basic) return false;
  profile.is_authority = basic->ca != 0;
  return (basic->pathlen == nullptr || ASN1_STRING_type(basic->pathlen) != V_ASN1_NEG_INTEGER) &&
         ReadLimit(basic->pathlen, profile.path_length_max);
}

bool ReadKeyUsage(X509_EXTENSION* extension, Profile& profile) {
  constexpr int kUsages = 9;
  constexpr int kCertificateSigning = 5;
  const auto bits = Decode<ASN1_BIT_STRING, ASN1_BIT_STRING_free>(extension);
  if (!bits) return false;
  bool any = false;
  for (int i = 0; i < kUsages; ++i) any |= ASN1_BIT_STRING_get_bit(bits.get(), i) != 0;
  profile.may_sign_certificates =
      !any || ASN1_BIT_STRING_get_bit(bits.get(), kCertificateSigning) != 0;
  return true;
}

bool ReadExtendedKeyUsage(X509_EXTENSION* extension, Profile& profile) {
  const auto usages = Decode<EXTENDED_KEY_USAGE, EXTENDED_KEY_USAGE_free>(extension);
  if (!usages) return false;
  profile.for_clients = profile.for_servers = sk_ASN1_OBJECT_num(usages.get()) == 0;
  for (int i = 0; i < sk_ASN1_OBJECT_num(usages.get()); ++i) {
    const int usage = OBJ_obj2nid(sk_ASN1_OBJECT_value(usages.get(), i));
    profile.for_clients |= usage == NID_client_auth || usage == NID_anyExtendedKeyUsage;
    profile.for_servers |= usage == NID_server_auth || usage == NID_anyExtendedKeyUsage;
  }
  return true;
}

bool ReadNames(X509_EXTENSION* extension, Profile& profile, bool& understood) {
  const auto names = Decode<GENERAL_NAMES, GENERAL_NAMES_free>(extension);
  if (!names) return false;
  profile.raw_names = View(X509_EXTENSION_get_data(extension));
  understood = false;
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    understood |= profile.names.Add(sk_GENERAL_NAME_value(names.get(), i));
  }
  return AreWellFormed(profile.names);
}

bool ReadNameConstraints(X509_EXTENSION* extension, Profile& profile, bool& understood) {
  const auto constraints = Decode<NAME_CONSTRAINTS, NAME_CONSTRAINTS_free>(extension);
  if (!constraints) return false;
  bool any = false;
  const auto read = [&](const STACK_OF(GENERAL_SUBTREE) * subtrees, Names & names) {
    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); ++i) {
      any = true;
      understood &= names.Add(sk_GENERAL_SUBTREE_value(subtrees, i)->base);
    }
  };
  NameConstraints& result = profile.name_constraints.emplace();
  read(constraints->permittedSubtrees, result.permitted);
  read(constraints->excludedSubtrees, result.excluded);
  return any && AreWellFormed(result);
}

bool ReadPolicies(X509_EXTENSION* extension, Profile& profile) {
  const auto policies = Decode<CERTIFICATEPOLICIES, CERTIFICATEPOLICIES_free>(extension);
  if (!policies) return false;
  for (int i = 0; i < sk_POLICYINFO_num(policies.get()); ++i) {
    profile.policies.push_back(Der(sk_POLICYINFO_value(policies.get(), i)->policyid));
  }
  std::ranges::sort(profile.policies);
  return std::ranges::adjacent_find(profile.policies) == profile.policies.end();
}

bool ReadPolicyMappings(X509_EXTENSION* extension, Profile& profile) {
  const auto mappings = Decode<POLICY_MAPPINGS, FreeMappings>(extension);
  if (!mappings) return false;
  for (int i = 0; i < sk_POLICY_MAPPING_num(mappings.get()); ++i) {
    const POLICY_MAPPING* mapping = sk_POLICY_MAPPING_value(mappings.get(), i);
    profile.policy_mappings.emplace_back(Der(mapping->issuerDomainPolicy),
                                         Der(mapping->subjectDomainPolicy));
  }
  return true;
}

bool ReadExtension(X509_EXTENSION* extension, Profile& profile, bool& understood) {
  const bool critical = X509_EXTENSION_get_critical(extension) != 0;
  switch (OBJ_obj2nid(X509_EXTENSION_get_object(extension))) {
    case NID_basic_constraints:
      return ReadBasicConstraints(extension, profile);
    case NID_key_usage:
      return ReadKeyUsage(extension, profile);
    case NID_ext_key_usage:
      return ReadExtendedKeyUsage(extension, profile);
    case NID_subject_alt_name:
      return ReadNames(extension, profile, understood);
    case NID_name_constraints:
      return ReadNameConstraints(extension, profile, understood);
    case NID_certificate_policies:
      return ReadPolicies(extension, profile);
    case NID_policy_mappings:
      return ReadPolicyMappings(extension, profile);
    case NID_policy_constraints: {
      const auto limits = Decode<POLICY_CONSTRAINTS, POLICY_CONSTRAINTS_free>(extension);
      return limits && ReadLimit(limits->requireExplicitPolicy, profile.require_explicit_policy) &&
             ReadLimit(limits->inhibitPolicyMapping, profile.inhibit_policy_mapping);
    }
    case NID_inhibit_any_policy: {
      const auto limit = Decode<ASN1_INTEGER, ASN1_INTEGER_free>(extension);
      return limit && ReadLimit(limit.get(), profile.inhibit_any_policy);
    }
    case NID_subject_key_identifier: {
      const auto id = Decode<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free>(extension);
      if (id) profile.subject_key_id = View(id.get());
      return id && !critical;
    }
    case NID_authority_key_identifier: {
      const auto id = Decode<AUTHORITY_KEYID, AUTHORITY_KEYID_free>(extension);
      if (id && id->keyid != nullptr) profile.authority_key_id = View(id->keyid);
      return id && !critical;
    }
    case NID_info_access:
      return !critical;
    case NID_crl_distribution_points:
      return true;
    default:
      understood = false;
      return true;
  }
}

absl::Status Malformed(const std::string& what) {
  return absl::InvalidArgumentError("is invalid: " + what);
}

}  // namespace

absl::StatusOr<Profile> Profile::Of(X509* certificate) {
  const absl::Cleanup forget_errors = ERR_clear_error;
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const X509_NAME* issuer = X509_get_issuer_name(certificate);
  const auto version = X509_get_version(certificate);
  if (version < X509_VERSION_1 || version > X509_VERSION_3) return Malformed("unknown version");
  if (ASN1_STRING_type(X509_get0_serialNumber(certificate)) == V_ASN1_NEG_INTEGER) {
    return Malformed("its serial number is negative");
  }
  if (!IsSound(subject) || !IsSound(issuer)) {
    return Malformed("its subject or issuer has a character that its encoding forbids");
  }
  if (ASN1_TIME_check(X509_get0_notBefore(certificate)) != 1 ||
      ASN1_TIME_check(X509_get0_notAfter(certificate)) != 1) {
    return Malformed("its dates are malformed");
  }
  if (HasUnknownCurve(certificate)) return Malformed("its key is on an unsupported curve");

  Profile profile{.certificate = certificate,
                  .subject = Der(subject),
                  .issuer = Der(issuer),
                  .is_version3 = version == X509_VERSION_3};
  std::set<std::string> seen;
  for (int i = 0; profile.is_version3 && i < X509_get_ext_count(certificate); ++i) {
    X509_EXTENSION* extension = X509_get_ext(certificate, i);
    const ASN1_OBJECT* type = X509_EXTENSION_get_object(extension);
    if (!seen.insert(Der(type)).second) return Malformed("it repeats an extension");
    bool understood = true;
    if (!ReadExtension(extension, profile, understood)) {
      return Malformed(std::string("malformed extension ") + OBJ_nid2sn(OBJ_obj2nid(type)));
    }
    profile.has_unknown_critical_extension |=
        !understood && X509_EXTENSION_get_critical(extension) != 0;
  }
  return profile;
}

}  // namespace bulkhead::tls
