#include "shared/tls/server_context.h"

#include <openssl/ssl.h>

#include <string_view>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/tls/name_checker.h"
#include "shared/tls/protocol.h"
#include "shared/tls/trust.h"

namespace bulkhead::tls {
namespace {

// A cause is logged once in each period, and only so many causes.
constexpr Duration kLogPeriod = std::chrono::seconds(5);
constexpr size_t kLoggedCausesMax = 32;
// A handshake step takes up to a millisecond, so without a limit a burst of new clients would delay
// established connections and heartbeats.
constexpr int kHandshakeStepsPerTurnMax = 8;
constexpr int kRechecksPerTurnMax = 32;
constexpr Duration kRecheckPause = std::chrono::milliseconds(1);

// A client that offers neither protocol is still served: its first bytes show what it speaks.
int ChooseProtocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned offered_size, void* /*argument*/) {
  constexpr std::string_view kOurs = "\x02h2\x08http/1.1";
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                           reinterpret_cast<const unsigned char*>(kOurs.data()),
                                           kOurs.size(), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

int VerifyClient(X509_STORE_CTX* presented, void* /*argument*/) {
  const auto* ssl = static_cast<const SSL*>(
      X509_STORE_CTX_get_ex_data(presented, SSL_get_ex_data_X509_STORE_CTX_idx()));
  const Chain chain =
      ChainOf(X509_STORE_CTX_get0_cert(presented), X509_STORE_CTX_get0_untrusted(presented));
  int error = 0;
  const bool trusted = static_cast<Accepted*>(SSL_get_app_data(ssl))->VerifyClient(chain, error);
  X509_STORE_CTX_set_error(presented, error);
  return trusted ? 1 : 0;
}

absl::StatusOr<std::shared_ptr<SSL_CTX>> MakeContext(const TlsConfig& config,
                                                     const Material& material) {
  std::shared_ptr<SSL_CTX> ssl(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  CHECK(ssl != nullptr);
  RETURN_IF_ERROR(SetProtocol(ssl.get(), config));
  RETURN_IF_ERROR(SetIdentity(ssl.get(), material.cert, material.key));
  SSL_CTX_set_alpn_select_cb(ssl.get(), ChooseProtocol, nullptr);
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

absl::StatusOr<ServerContext::Prepared> ServerContext::Prepare(const TlsConfig& config,
                                                               const Material& material,
                                                               std::shared_ptr<const Trust> trust) {
  auto ssl = MakeContext(config, material);
  RETURN_IF_ERROR(ssl.status());
  if (trust == nullptr) {
    auto made = Trust::Make(config, material);
    RETURN_IF_ERROR(made.status());
    trust = *std::move(made);
  }
  // The acceptable authorities are not sent to the client. A Go client whose certificate is from
  // another authority would then send no certificate, and the log could not give the real cause.
  if (config.client_cert_auth || !config.trusted_ca_file.empty()) {
    SSL_CTX_set_verify(ssl->get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    SSL_CTX_set_cert_verify_callback(ssl->get(), VerifyClient, nullptr);
  }
  return Prepared{*std::move(ssl), std::move(trust)};
}

void ServerContext::Use(Prepared prepared) {
  ++loads_;
  if (trust_ != nullptr && !prepared.trust->HasAllAuthoritiesOf(*trust_)) last_removal_ = loads_;
  ssl_ = std::move(prepared.ssl);
  trust_ = std::move(prepared.trust);
  rechecked_up_to_ = nullptr;
  if (!certified_.empty()) recheck_timer_.StartAfter({});
}

absl::Status ServerContext::Load(const Material& material) {
  auto prepared = Prepare(config_, material);
  if (prepared.ok()) Use(*prepared);
  return prepared.status();
}

tls::Prepare ServerContext::Loader() {
  return [this, config = config_](const Material& material) -> absl::StatusOr<Install> {
    auto prepared = Prepare(config, material);
    RETURN_IF_ERROR(prepared.status());
    return [this, prepared = *std::move(prepared)] { Use(prepared); };
  };
}

// A busy connection rechecks its certificate before it next reads or writes. This catches the idle
// connections, such as that of a client that waits for a lock.
void ServerContext::RecheckSome() {
  for (int i = 0; i < kRechecksPerTurnMax; ++i) {
    const auto next = certified_.upper_bound(rechecked_up_to_);
    if (next == certified_.end()) return;
    rechecked_up_to_ = *next;
    rechecked_up_to_->EndIfDistrusted();
  }
  recheck_timer_.StartAfter(kRecheckPause);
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
