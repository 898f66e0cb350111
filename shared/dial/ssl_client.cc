#include "shared/dial/ssl_client.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/tls/names.h"
#include "shared/tls/protocol.h"
#include "shared/tls/trust.h"

namespace bulkhead::dial {

absl::StatusOr<std::unique_ptr<SslClient>> SslClient::Make(const TlsOptions& options,
                                                           std::vector<std::string> hosts) {
  const absl::StatusOr<Credentials> credentials = Credentials::Read(options);
  RETURN_IF_ERROR(credentials.status());
  std::unique_ptr<SslClient> client(new SslClient);
  if (!options.insecure_skip_tls_verify) client->trust_ = credentials->trust();
  client->hosts_ = std::move(hosts);

  const tls::Owned<SSL_CTX, SSL_CTX_free> owner(SSL_CTX_new(TLS_client_method()));
  SSL_CTX* context = owner.get();
  CHECK(context != nullptr);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_cert_verify_callback(context, OnChain, client.get());
  if (!options.cert.empty() &&
      (SSL_CTX_use_certificate_chain_file(context, options.cert.c_str()) != 1 ||
       SSL_CTX_use_PrivateKey_file(context, options.key.c_str(), SSL_FILETYPE_PEM) != 1)) {
    return absl::InvalidArgumentError("cannot read a TLS file: " + tls::TakeError());
  }
  client->ssl_.reset(SSL_new(context));
  CHECK(client->ssl_ != nullptr);
  SSL_set_connect_state(client->ssl());
  if (std::string& host = client->hosts_.front(); !tls::IsAddress(host)) {
    SSL_set_tlsext_host_name(client->ssl(), host.data());
  }
  return client;
}

int SslClient::OnChain(X509_STORE_CTX* presented, void* self) {
  SslClient& client = *static_cast<SslClient*>(self);
  const tls::Chain chain = tls::ChainOf(nullptr, X509_STORE_CTX_get0_untrusted(presented));
  client.expiry_ = tls::NotAfter(chain.front());
  int error = X509_V_OK;
  if (client.trust_ != nullptr) client.refusal_ = client.Check(chain, error);
  X509_STORE_CTX_set_error(presented, error);
  return client.refusal_.ok() ? 1 : 0;
}

absl::Status SslClient::Check(const tls::Chain& chain, int& x509_error) const {
  RETURN_IF_ERROR(trust_->Verify(chain, tls::Role::kServer, &x509_error));
  const auto fits = [&](const std::string& host) { return tls::IsValidFor(chain.front(), host); };
  if (std::ranges::any_of(hosts_, fits)) return absl::OkStatus();
  x509_error = X509_V_ERR_HOSTNAME_MISMATCH;
  return tls::Refusal(chain.front(), "is not valid for " + hosts_.front());
}

std::string SslClient::TakeError() const {
  const std::string error = tls::TakeError();
  return refusal_.ok() ? error : absl::StrCat("the server's ", refusal_.message());
}

}  // namespace bulkhead::dial
