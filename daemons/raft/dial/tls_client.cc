#include "daemons/raft/dial/tls_client.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/tls/names.h"
#include "shared/tls/protocol.h"
#include "shared/tls/trust.h"

namespace bulkhead::raft {
namespace {

constexpr std::array<unsigned char, 3> kHttp2Protocol = {2, 'h', '2'};

std::string TakeCause() {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const std::string text = tls::TakeError();
  switch (reason) {
    case SSL_R_WRONG_VERSION_NUMBER:
      return "the server does not speak TLS";
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
      return "the server accepts no TLS version that is allowed here";
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
      return "the server accepts no cipher suite that is allowed here, or wants a certificate";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
      return "the server wants a certificate, and we have none";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
      return "the server refuses our certificate: " + text;
    default:
      return (reason > SSL_AD_REASON_OFFSET ? "the server gave up on TLS: " : "TLS failed: ") +
             text;
  }
}

}  // namespace

absl::StatusOr<TlsClientContext> TlsClientContext::Make(const TlsConfig& config,
                                                        const tls::Material& material,
                                                        bool verify_servers) {
  auto trust = tls::Trust::Make(config, material);
  RETURN_IF_ERROR(trust.status());
  const std::shared_ptr<SSL_CTX> ssl(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  CHECK(ssl != nullptr);
  RETURN_IF_ERROR(tls::SetProtocol(ssl.get(), config));
  if (!material.client_cert.empty()) {
    RETURN_IF_ERROR(tls::SetIdentity(ssl.get(), material.client_cert, material.client_key));
  } else if (!material.cert.empty()) {
    RETURN_IF_ERROR(tls::SetIdentity(ssl.get(), material.cert, material.key));
  }
  CHECK(SSL_CTX_set_alpn_protos(ssl.get(), kHttp2Protocol.data(), kHttp2Protocol.size()) == 0);
  SSL_CTX_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_cert_verify_callback(ssl.get(), TlsClientStream::VerifyServer, nullptr);
  return TlsClientContext{ssl, *std::move(trust), verify_servers};
}

TlsClientStream::TlsClientStream(TlsClientContext context, std::string host)
    : context_(std::move(context)), host_(std::move(host)), ssl_(SSL_new(context_.ssl.get())) {
  CHECK(ssl_ != nullptr);
  buffers_.Attach(ssl_);
  SSL_set_app_data(ssl_, this);
  SSL_set_connect_state(ssl_);
  if (!context_.offers_http2) CHECK(SSL_set_alpn_protos(ssl_, nullptr, 0) == 0);
  // RFC 6066 allows neither an address nor a final dot in the server's name.
  const std::string name = host_.substr(0, host_.find_last_not_of('.') + 1);
  if (!tls::IsAddress(name)) SSL_set_tlsext_host_name(ssl_, name.c_str());
}

TlsClientStream::~TlsClientStream() { SSL_free(ssl_); }

int TlsClientStream::VerifyServer(X509_STORE_CTX* presented, void* /*argument*/) {
  const auto* ssl = static_cast<const SSL*>(
      X509_STORE_CTX_get_ex_data(presented, SSL_get_ex_data_X509_STORE_CTX_idx()));
  TlsClientStream& stream = *static_cast<TlsClientStream*>(SSL_get_app_data(ssl));
  const TlsClientContext& context = stream.context_;
  const tls::Chain chain = tls::ChainOf(nullptr, X509_STORE_CTX_get0_untrusted(presented));
  int error = X509_V_ERR_CERT_REVOKED;
  stream.verdict_ = context.verifies_servers
                        ? context.trust->Verify(chain, tls::Role::kServer, &error)
                        : context.trust->CheckRevocation(chain);
  if (stream.verdict_.ok() && context.verifies_servers &&
      !tls::IsValidFor(chain.front(), stream.host_)) {
    error = X509_V_ERR_HOSTNAME_MISMATCH;
    stream.verdict_ = absl::UnauthenticatedError(
        absl::StrCat(tls::Describe(chain.front()), " is not valid for ", stream.host_));
  }
  X509_STORE_CTX_set_error(presented, stream.verdict_.ok() ? X509_V_OK : error);
  return stream.verdict_.ok() ? 1 : 0;
}

absl::Status TlsClientStream::Decrypt(std::string_view input, std::string& plain,
                                      std::string& out) {
  buffers_.input = input;
  buffers_.out = &out;
  ERR_clear_error();
  if (!open_) {
    if (const int result = SSL_do_handshake(ssl_); result != 1) return Outcome(result);
    open_ = true;
  }
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record;
  for (size_t count = 0; SSL_read_ex(ssl_, record.data(), record.size(), &count) == 1;) {
    plain.append(record.data(), count);
  }
  return Outcome(0);
}

absl::Status TlsClientStream::Encrypt(std::string_view plain, std::string& out) {
  CHECK(open_);
  buffers_.out = &out;
  size_t count = 0;
  if (SSL_write_ex(ssl_, plain.data(), plain.size(), &count) == 1) return absl::OkStatus();
  return absl::UnavailableError(TakeCause());
}

absl::Status TlsClientStream::Outcome(int result) {
  const int error = SSL_get_error(ssl_, result);
  if (error == SSL_ERROR_WANT_READ) return absl::OkStatus();
  if (error == SSL_ERROR_ZERO_RETURN) {
    return absl::UnavailableError("the server closed the connection");
  }
  const std::string cause = TakeCause();
  return absl::UnavailableError(verdict_.ok() ? cause
                                              : absl::StrCat("the server's ", verdict_.message()));
}

absl::Status TlsClientStream::Recheck(const TlsClientContext& context) const {
  const tls::Chain chain = tls::ChainOf(nullptr, SSL_get_peer_cert_chain(ssl_));
  return context.verifies_servers ? context.trust->VerifyAgain(chain, tls::Role::kServer)
                                  : context.trust->CheckRevocation(chain);
}

}  // namespace bulkhead::raft
