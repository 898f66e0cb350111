#include "shared/dial/credentials.h"

#include <absl/strings/str_cat.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/tls_credentials_options.h>

#include <functional>
#include <utility>
#include <vector>

#include "shared/base/status.h"
#include "shared/tls/files.h"
#include "shared/tls/self_signed.h"
#include "shared/tls/trust.h"

namespace bulkhead::dial {
namespace {

namespace experimental = grpc::experimental;

// gRPC's own check would parse every authority again for each connection, could not take a list of
// revocations from memory, and would not say why it failed. gRPC still proves that the server holds
// the certificate's key, and sends nothing of the call until this verifier has passed it.
class Verifier final : public experimental::ExternalCertificateVerifier {
 public:
  explicit Verifier(std::shared_ptr<const tls::Trust> trust) : trust_(std::move(trust)) {}

  bool Verify(experimental::TlsCustomVerificationCheckRequest* request,
              std::function<void(grpc::Status)> /*later*/, grpc::Status* now) override {
    const absl::Status status = Check(*request);
    *now = status.ok() ? grpc::Status::OK
                       : grpc::Status(grpc::UNAUTHENTICATED,
                                      absl::StrCat("the server's ", status.message()));
    return true;
  }
  void Cancel(experimental::TlsCustomVerificationCheckRequest* /*request*/) override {}

 private:
  absl::Status Check(const experimental::TlsCustomVerificationCheckRequest& request) const {
    const grpc::string_ref pem = request.peer_cert_full_chain();
    const auto chain = tls::ParseCertificates({pem.data(), pem.size()});
    RETURN_IF_ERROR(chain.status());
    RETURN_IF_ERROR(trust_->Verify(tls::Borrow(*chain), tls::Role::kServer));
    const std::string host = HostOf({request.target_name().data(), request.target_name().size()});
    if (tls::IsValidFor(chain->front().get(), host)) return absl::OkStatus();
    return absl::UnauthenticatedError(
        absl::StrCat(tls::Describe(chain->front().get()), " is not valid for ", host));
  }

  static std::string HostOf(std::string_view target) {
    if (target.starts_with('[')) return std::string(target.substr(1, target.find(']') - 1));
    const size_t colon = target.find(':');
    return std::string(colon == target.rfind(':') ? target.substr(0, colon) : target);
  }

  const std::shared_ptr<const tls::Trust> trust_;
};

// Given no authority, gRPC would read the system's from the disk.
const std::string& UnusedAuthority() {
  static const std::string kPem = tls::MakeSelfSigned({}, absl::ZeroDuration()).cert;
  return kPem;
}

// An empty `cert` means that the client has none.
absl::Status SetIdentity(const std::string& key, const std::string& cert,
                         experimental::TlsCredentialsOptions& options) {
#ifdef GRPC_HAS_IN_MEMORY_PROVIDER
  auto provider = std::make_shared<experimental::InMemoryCertificateProvider>();
  RETURN_IF_ERROR(provider->UpdateRoot(UnusedAuthority()));
  options.set_root_certificate_provider(provider);
  if (cert.empty()) return {};
  options.set_identity_certificate_provider(provider);
  return provider->UpdateIdentityKeyCertPair(
      std::vector<experimental::IdentityKeyOrSignerCertPair>{{key, cert}});
#else
  std::vector<experimental::IdentityKeyCertPair> identities;
  if (!cert.empty()) identities.push_back({key, cert});
  options.set_certificate_provider(
      std::make_shared<experimental::StaticDataCertificateProvider>(UnusedAuthority(), identities));
  options.watch_root_certs();
  if (!cert.empty()) options.watch_identity_key_cert_pairs();
  return {};
#endif
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Read(const TlsOptions& options) {
  const TlsConfig config{.client_cert_file = options.cert,
                         .client_key_file = options.key,
                         .trusted_ca_file = options.cacert};
  const bool verify = !options.insecure_skip_tls_verify;
  tls::Files files(config,
                   {.client_cert = options.flag_prefix + "cert",
                    .client_key = options.flag_prefix + "key",
                    .authorities = options.flag_prefix + "cacert"},
                   /*needs_authorities=*/false);
  RETURN_IF_ERROR(files.Load());
  tls::Material material = files.material();
  if (verify && options.cacert.empty()) {
    // A host without a bundle trusts no server, but can still dial those that have no TLS.
    tls::Files system({}, {}, /*needs_authorities=*/true);
    material.authorities = system.Load().ok() ? system.material().authorities : UnusedAuthority();
  }
  return Make(config, material, verify);
}

absl::StatusOr<Credentials> Credentials::Make(const TlsConfig& config,
                                              const tls::Material& material, bool verify_servers) {
  auto trust = tls::Trust::Make(config, material);
  RETURN_IF_ERROR(trust.status());
  experimental::TlsChannelCredentialsOptions options;
  RETURN_IF_ERROR(material.client_cert.empty()
                      ? SetIdentity(material.key, material.cert, options)
                      : SetIdentity(material.client_key, material.client_cert, options));
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(
      verify_servers ? experimental::ExternalCertificateVerifier::Create<Verifier>(*trust)
                     : std::make_shared<experimental::NoOpCertificateVerifier>());
  Credentials credentials;
  credentials.trust_ = *std::move(trust);
  credentials.secure_ = experimental::TlsCredentials(options);
  if (credentials.secure_ == nullptr) return absl::InternalError("gRPC refuses the TLS settings");
  return credentials;
}

std::shared_ptr<grpc::ChannelCredentials> Credentials::For(const Url& url) const {
  return url.is_secure() ? secure_ : grpc::InsecureChannelCredentials();
}

}  // namespace bulkhead::dial
