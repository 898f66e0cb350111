#include "shared/tls/server_context.h"

#include <openssl/ssl.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/ciphers.h"
#include "shared/tls/name_checker.h"
#include "shared/tls/stream.h"
#include "shared/tls/trust.h"

namespace bulkhead::tls {
namespace {

// A cause is logged once in each period, and only so many causes.
constexpr Duration kLogPeriod = std::chrono::seconds(5);
constexpr size_t kLoggedCausesMax = 32;
// A step takes up to a millisecond, so a crowd of new clients would hold up the old, and
// heartbeats.
constexpr int kHandshakeStepsPerTurnMax = 8;

// A client that offers neither protocol is still served: its first bytes show what it speaks.
int ChooseProtocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  constexpr std::string_view kOurs = "\x02h2\x08http/1.1";
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                           reinterpret_cast<const unsigned char*>(kOurs.data()),
                                           kOurs.size(), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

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
  SSL_CTX_set_alpn_select_cb(ssl, ChooseProtocol, nullptr);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<SSL_CTX>> MakeContext(const TlsConfig& config,
                                                     const Material& material) {
  const absl::StatusOr<Identity> identity = ParseIdentity(material.cert, material.key);
  RETURN_IF_ERROR(identity.status());
  std::shared_ptr<SSL_CTX> ssl(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  CHECK(ssl != nullptr);
  RETURN_IF_ERROR(SetProtocol(ssl.get(), config));
  bool ok = SSL_CTX_use_certificate(ssl.get(), identity->chain.front().get()) == 1 &&
            SSL_CTX_use_PrivateKey(ssl.get(), identity->key.get()) == 1;
  for (size_t i = 1; ok && i < identity->chain.size(); ++i) {
    ok = SSL_CTX_add1_chain_cert(ssl.get(), identity->chain[i].get()) == 1;
  }
  if (!ok) return absl::InvalidArgumentError("OpenSSL refuses the certificate: " + TakeError());
  return ssl;
}

}  // namespace

ServerContext::ServerContext(EventLoop& loop, TlsConfig config, Side side)
    : loop_(loop),
      config_(std::move(config)),
      side_(side),
      name_checker_(std::make_unique<NameChecker>(loop)) {}

ServerContext::~ServerContext() = default;

absl::Status ServerContext::CheckIdentity(const TlsConfig& config, const std::string& cert,
                                          const std::string& key) {
  return MakeContext(config, {.cert = cert, .key = key}).status();
}

absl::Status ServerContext::Load(const Material& material) {
  auto ssl = MakeContext(config_, material);
  RETURN_IF_ERROR(ssl.status());
  auto trust = Trust::Make(config_, material);
  RETURN_IF_ERROR(trust.status());
  // The authorities are not named to the client. Go's would then send no certificate at all in
  // place of one from another authority, and the log could not give the real cause.
  if (config_.client_cert_auth || !config_.trusted_ca_file.empty()) {
    SSL_CTX_set_verify(ssl->get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    SSL_CTX_set_cert_verify_callback(ssl->get(), Stream::VerifyClient, nullptr);
  }
  ssl_ = *std::move(ssl);
  trust_ = *std::move(trust);
  ++loads_;
  return absl::OkStatus();
}

bool ServerContext::TakeHandshakeStep() {
  if (std::exchange(turn_, loop_.now()) != loop_.now()) steps_in_turn_ = 0;
  return ++steps_in_turn_ <= kHandshakeStepsPerTurnMax;
}

void ServerContext::LogRefusal(const std::string& address, const std::string& cause) {
  if (loop_.now() >= forget_causes_at_) {
    logged_causes_.clear();
    forget_causes_at_ = loop_.now() + kLogPeriod;
  }
  if (logged_causes_.size() >= kLoggedCausesMax || !logged_causes_.insert(cause).second) {
    ++unlogged_refusals_;
    return;
  }
  log::Warn(side_ == Side::kPeer ? "rejected connection on peer endpoint"
                                 : "rejected connection on client endpoint",
            {{"remote-addr", address},
             {"error", cause},
             {"unlogged-before", std::exchange(unlogged_refusals_, 0)}});
}

}  // namespace bulkhead::tls
