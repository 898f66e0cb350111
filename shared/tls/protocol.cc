#include "shared/tls/protocol.h"

#include <openssl/ssl.h>

#include <algorithm>

#include "shared/base/status.h"
#include "shared/tls/ciphers.h"

namespace bulkhead::tls {

absl::Status SetProtocol(SSL_CTX* ssl, const TlsConfig& config) {
  const absl::StatusOr<int> min = ParseVersion(config.min_version);
  RETURN_IF_ERROR(min.status());
  const absl::StatusOr<int> max = ParseVersion(config.max_version);
  RETURN_IF_ERROR(max.status());
  const absl::StatusOr<std::string> ciphers = CipherList(config.cipher_suites);
  RETURN_IF_ERROR(ciphers.status());
  const int floor = ciphers->empty() ? TLS1_3_VERSION : TLS1_2_VERSION;
  if (SSL_CTX_set_min_proto_version(ssl, std::max(*min, floor)) != 1 ||
      SSL_CTX_set_max_proto_version(ssl, *max) != 1 ||
      (!ciphers->empty() && SSL_CTX_set_cipher_list(ssl, ciphers->c_str()) != 1)) {
    return absl::InvalidArgumentError(TakeError());
  }
  // Sessions are never resumed, so every connection is judged by today's dates, authorities and
  // revocations.
  SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                               SSL_OP_CIPHER_SERVER_PREFERENCE);
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(ssl, 0);
  SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  return absl::OkStatus();
}

absl::Status SetIdentity(SSL_CTX* ssl, std::string_view cert, std::string_view key) {
  const absl::StatusOr<Identity> identity = ParseIdentity(cert, key);
  RETURN_IF_ERROR(identity.status());
  bool ok = SSL_CTX_use_certificate(ssl, identity->chain.front().get()) == 1 &&
            SSL_CTX_use_PrivateKey(ssl, identity->key.get()) == 1;
  for (size_t i = 1; ok && i < identity->chain.size(); ++i) {
    ok = SSL_CTX_add1_chain_cert(ssl, identity->chain[i].get()) == 1;
  }
  if (!ok) return absl::InvalidArgumentError("OpenSSL refuses the certificate: " + TakeError());
  return absl::OkStatus();
}

Chain ChainOf(X509* leaf, const STACK_OF(X509) * others) {
  Chain chain;
  if (leaf != nullptr) chain.push_back(leaf);
  for (int i = 0; i < sk_X509_num(others); ++i) chain.push_back(sk_X509_value(others, i));
  return chain;
}

}  // namespace bulkhead::tls
