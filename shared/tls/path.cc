#include "shared/tls/path.h"

#include <absl/strings/str_cat.h>
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/sha.h>

#include <algorithm>
#include <utility>

#include "shared/base/check.h"
#include "shared/tls/policies.h"

namespace bulkhead::tls {
namespace {

// These three are Go's bounds. Each issuer that is tried costs at most one signature check.
constexpr int kIssuersTriedMax = 100;
constexpr int kRsaBitsMin = 1024;
constexpr int kRsaBitsMax = 8192;
// Bounds the comparisons of names with constraints, and of policies, over all the paths of one
// chain.
constexpr size_t kComparisonsMax = 250'000;

std::string Fingerprint(const X509* certificate) {
  std::string fingerprint(SHA256_DIGEST_LENGTH, '\0');
  CHECK(X509_digest(certificate, EVP_sha256(), reinterpret_cast<unsigned char*>(fingerprint.data()),
                    nullptr) == 1);
  return fingerprint;
}

std::string Format(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

bool HasOversizeKey(const X509* certificate) {
  const EVP_PKEY* key = X509_get0_pubkey(certificate);
  return key != nullptr && EVP_PKEY_get_base_id(key) == EVP_PKEY_RSA &&
         EVP_PKEY_get_bits(key) > kRsaBitsMax;
}

bool HasStrongKey(const X509* certificate) {
  const EVP_PKEY* key = X509_get0_pubkey(certificate);
  const int type = key == nullptr ? EVP_PKEY_NONE : EVP_PKEY_get_base_id(key);
  if (type != EVP_PKEY_RSA) return type == EVP_PKEY_EC || type == EVP_PKEY_ED25519;
  // A large exponent would make each check as slow as signing.
  size_t exponent = 0;
  return EVP_PKEY_get_bits(key) >= kRsaBitsMin &&
         EVP_PKEY_get_size_t_param(key, OSSL_PKEY_PARAM_RSA_E, &exponent) == 1 && exponent > 1 &&
         exponent <= INT32_MAX;
}

bool HasStrongSignature(X509* certificate) {
  uint32_t flags = 0;
  switch (X509_get_signature_nid(certificate)) {
    case NID_sha256WithRSAEncryption:
    case NID_sha384WithRSAEncryption:
    case NID_sha512WithRSAEncryption:
    case NID_ecdsa_with_SHA256:
    case NID_ecdsa_with_SHA384:
    case NID_ecdsa_with_SHA512:
    case NID_ED25519:
      return true;
    case NID_rsassaPss:
      // The flag means one of those three hashes throughout, and a salt of the hash's size.
      return X509_get_signature_info(certificate, nullptr, nullptr, nullptr, &flags) == 1 &&
             (flags & X509_SIG_INFO_TLS) != 0;
    default:
      return false;
  }
}

// Cross-signed copies of an authority count as one, so that a path does not loop through them. Go
// stops looking at a twin that alone has, or alone lacks, alternative names. So do we, in order to
// reach kIssuersTriedMax on the same chains.
bool IsInPath(const Profile& issuer, const Path& path) {
  const std::string_view key = View(X509_get0_pubkey_bitstr(issuer.certificate));
  for (const Profile* each : path) {
    if (each->subject != issuer.subject ||
        View(X509_get0_pubkey_bitstr(each->certificate)) != key) {
      continue;
    }
    if (each->raw_names == issuer.raw_names) return true;
    if (each->raw_names.empty() || issuer.raw_names.empty()) return false;
  }
  return false;
}

// A depth-first search, which ends at the first valid path. Methods that return false have noted
// why.
class Search {
 public:
  Search(const Pool& authorities, Role role, std::optional<absl::Time> now)
      : authorities_(authorities), role_(role), now_(now) {}

  bool Run(const Chain& chain);

  const absl::Status& failure() const { return failure_; }
  int x509_error() const { return x509_error_; }

 private:
  // The most telling failure is reported: that of the path which came nearest to being valid.
  enum class Stage : uint8_t { kNone, kNoIssuer, kIssuer, kWholePath, kGaveUp };

  bool Extend();
  bool MayExtendWith(const Profile& issuer, bool trusted);
  bool IsValidAlone(const Profile& profile);
  bool IsValidPath();
  bool MeetsNameConstraints();
  bool Spend(size_t comparisons);
  bool Fail(Stage stage, const X509* certificate, const std::string& why,
            int x509_error = X509_V_ERR_CERT_REJECTED);

  const Pool& authorities_;
  const Role role_;
  const std::optional<absl::Time> now_;
  Profile leaf_;
  Pool intermediates_;
  Path path_;
  int issuers_tried_ = 0;
  size_t comparisons_ = 0;
  Stage stage_ = Stage::kNone;
  absl::Status failure_;
  int x509_error_ = X509_V_OK;
};

bool Search::Run(const Chain& chain) {
  for (size_t i = 0; i < chain.size(); ++i) {
    // OpenSSL gives a server's callback the leaf twice.
    if (i > 0 && chain[i] == chain.front()) continue;
    absl::StatusOr<Profile> profile = Profile::Of(chain[i]);
    if (!profile.ok()) {
      return Fail(Stage::kGaveUp, chain[i], std::string(profile.status().message()));
    }
    if (HasOversizeKey(chain[i])) {
      return Fail(Stage::kGaveUp, chain[i],
                  absl::StrCat("has an RSA key of over ", kRsaBitsMax, " bits"));
    }
    if (i == 0) {
      leaf_ = *std::move(profile);
    } else {
      intermediates_.Add(*std::move(profile));
    }
  }
  path_ = {&leaf_};
  return IsValidAlone(leaf_) &&
         (authorities_.Contains(leaf_.certificate) ? IsValidPath() : Extend());
}

bool Search::Extend() {
  const Profile& child = *path_.back();
  for (const bool trusted : {true, false}) {
    for (const Profile* issuer : (trusted ? authorities_ : intermediates_).IssuersOf(child)) {
      if (stage_ == Stage::kGaveUp) return false;
      if (++issuers_tried_ > kIssuersTriedMax) {
        return Fail(Stage::kGaveUp, leaf_.certificate,
                    absl::StrCat("has over ", kIssuersTriedMax, " possible issuers in its chain"),
                    X509_V_ERR_CERT_CHAIN_TOO_LONG);
      }
      if (!MayExtendWith(*issuer, trusted)) continue;
      path_.push_back(issuer);
      if (trusted ? IsValidPath() : Extend()) return true;
      path_.pop_back();
    }
  }
  return Fail(Stage::kNoIssuer, child.certificate, "is signed by an unknown authority",
              X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY);
}

bool Search::MayExtendWith(const Profile& issuer, bool trusted) {
  if (IsInPath(issuer, path_)) return false;
  X509* child = path_.back()->certificate;
  if (!HasStrongSignature(child)) {
    return Fail(
        Stage::kIssuer, child,
        absl::StrCat("is invalid: its signature algorithm, ",
                     OBJ_nid2sn(X509_get_signature_nid(child)), ", is too weak or unsupported"));
  }
  // The signature is checked first, so that we never report the faults of a certificate that merely
  // has the issuer's name.
  if (HasStrongKey(issuer.certificate) &&
      X509_verify(child, X509_get0_pubkey(issuer.certificate)) != 1) {
    return false;
  }
  if (!IsValidAlone(issuer)) return false;
  // A certificate before version 3 cannot say what it is, so only the bundle can vouch for it.
  const bool is_authority = issuer.is_authority || (trusted && !issuer.is_version3);
  if (!is_authority || !issuer.may_sign_certificates) {
    return Fail(Stage::kIssuer, issuer.certificate,
                is_authority ? "is an issuer, but lacks the key usage keyCertSign"
                             : "is an issuer, but lacks the basic constraint CA:TRUE",
                X509_V_ERR_INVALID_CA);
  }
  if (std::cmp_greater(path_.size() - 1, issuer.path_length_max)) {
    return Fail(Stage::kIssuer, issuer.certificate,
                "has more authorities below it than its path length allows",
                X509_V_ERR_PATH_LENGTH_EXCEEDED);
  }
  return true;
}

bool Search::IsValidAlone(const Profile& profile) {
  const X509* certificate = profile.certificate;
  if (now_ && *now_ > NotAfter(certificate)) {
    return Fail(Stage::kIssuer, certificate,
                "has expired: it was valid until " + Format(NotAfter(certificate)),
                X509_V_ERR_CERT_HAS_EXPIRED);
  }
  if (now_ && *now_ < NotBefore(certificate)) {
    return Fail(Stage::kIssuer, certificate,
                "is not valid before " + Format(NotBefore(certificate)),
                X509_V_ERR_CERT_NOT_YET_VALID);
  }
  if (!HasStrongKey(certificate)) {
    return Fail(Stage::kIssuer, certificate, "is invalid: its key is too weak or unsupported");
  }
  return !profile.has_unknown_critical_extension ||
         Fail(Stage::kIssuer, certificate, "is invalid: it has an unknown critical extension");
}

bool Search::IsValidPath() {
  size_t policies = 0;
  for (const Profile* profile : path_) {
    if (!(role_ == Role::kClient ? profile->for_clients : profile->for_servers)) {
      return Fail(Stage::kWholePath, profile->certificate,
                  absl::StrCat("lacks the extended key usage ",
                               role_ == Role::kClient ? "clientAuth" : "serverAuth"));
    }
    policies += profile->policies.size() + profile->policy_mappings.size();
  }
  if (!MeetsNameConstraints() || !Spend(policies * path_.size())) return false;
  return SatisfiesPolicies(path_) ||
         Fail(Stage::kWholePath, leaf_.certificate, "does not meet its chain's policy constraints");
}

bool Search::MeetsNameConstraints() {
  for (size_t i = 1; i < path_.size(); ++i) {
    const std::optional<NameConstraints>& constraints = path_[i]->name_constraints;
    if (!constraints) continue;
    const size_t count = constraints->permitted.size() + constraints->excluded.size();
    for (size_t below = 0; below < i; ++below) {
      const Profile& profile = *path_[below];
      if (!Spend(profile.names.size() * (count + 1))) return false;
      if (const absl::Status status = CheckConstraints(profile.names, *constraints); !status.ok()) {
        return Fail(Stage::kWholePath, profile.certificate, std::string(status.message()));
      }
    }
  }
  return true;
}

bool Search::Spend(size_t comparisons) {
  comparisons_ += comparisons;
  return comparisons_ <= kComparisonsMax ||
         Fail(Stage::kGaveUp, leaf_.certificate,
              "has too many names, constraints or policies in its chain");
}

bool Search::Fail(Stage stage, const X509* certificate, const std::string& why, int x509_error) {
  if (stage > stage_) {
    stage_ = stage;
    failure_ = Refusal(certificate, why);
    x509_error_ = x509_error;
  }
  return false;
}

}  // namespace

void Pool::Add(Profile profile) {
  if (!fingerprints_.insert(Fingerprint(profile.certificate)).second) return;
  const std::string_view subject = profile.subject;
  by_subject_.emplace(subject, std::move(profile));
}

bool Pool::Contains(const X509* certificate) const {
  return fingerprints_.contains(Fingerprint(certificate));
}

bool Pool::ContainsAllOf(const Pool& other) const {
  return std::ranges::includes(fingerprints_, other.fingerprints_);
}

std::vector<const Profile*> Pool::IssuersOf(const Profile& child) const {
  std::vector<const Profile*> issuers;
  const auto [first, last] = by_subject_.equal_range(child.issuer);
  for (auto each = first; each != last; ++each) issuers.push_back(&each->second);
  const auto rank = [&](const Profile* issuer) {
    if (issuer->subject_key_id == child.authority_key_id) return 0;
    return issuer->subject_key_id.empty() || child.authority_key_id.empty() ? 1 : 2;
  };
  std::ranges::stable_sort(issuers, {}, rank);
  return issuers;
}

absl::Status VerifyChain(const Chain& chain, const Pool& authorities, Role role,
                         std::optional<absl::Time> now, int& x509_error) {
  Search search(authorities, role, now);
  const bool found = search.Run(chain);
  ERR_clear_error();
  if (found) return absl::OkStatus();
  CHECK(!search.failure().ok());
  x509_error = search.x509_error();
  return search.failure();
}

}  // namespace bulkhead::tls
