#include "shared/tls/stream.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <optional>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/remote.h"
#include "shared/tls/name_checker.h"
#include "shared/tls/protocol.h"
#include "shared/tls/trust.h"

namespace bulkhead::tls {
namespace {

std::string TakeCause() {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  std::string text = TakeError();
  switch (reason) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
      return "no certificate was presented";
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
    case SSL_R_WRONG_VERSION_NUMBER:
      return "the client does not speak TLS";
    case SSL_R_UNSUPPORTED_PROTOCOL:
      return "the client offers no TLS version that is allowed";
    case SSL_R_NO_SHARED_CIPHER:
      return "the client offers no cipher suite that is allowed";
    default:
      return reason > SSL_AD_REASON_OFFSET ? "the client gave up: " + text : text;
  }
}

}  // namespace

Stream::Stream(ServerContext& context, int socket, std::function<void()> on_checked)
    : context_(context),
      socket_(socket),
      loads_seen_(context.loads()),
      on_checked_(std::move(on_checked)) {
  if (context.ssl() == nullptr) {
    Refuse("this member has no certificate");
    return;
  }
  ssl_ = SSL_new(context.ssl());
  CHECK(ssl_ != nullptr);
  buffers_.Attach(ssl_);
  SSL_set_app_data(ssl_, static_cast<Accepted*>(this));
  SSL_set_accept_state(ssl_);
}

Stream::~Stream() {
  if (state_ == State::kHandshaking) Refuse("the client did not finish the handshake");
  if (state_ == State::kChecking) Refuse("DNS did not answer in time for the certificate's names");
  context_.RemoveCertified(*this);
  SSL_free(ssl_);
}

bool Stream::VerifyClient(const Chain& chain, int& x509_error) {
  const absl::Status status = context_.trust()->Verify(chain, Role::kClient, &x509_error);
  if (!status.ok()) Refuse(std::string(status.message()));
  return status.ok();
}

size_t Stream::Decrypt(std::string_view input, std::span<char> plain, std::string& out) {
  CHECK(plain.size() >= input.size() + kHeldBytesMax);
  buffers_.input = input;
  buffers_.out = &out;
  ERR_clear_error();
  if (state_ == State::kHandshaking) Handshake();
  Recheck();
  size_t size = 0;
  while (state_ == State::kOpen || state_ == State::kChecking) {
    size_t count = 0;
    if (SSL_read_ex(ssl_, plain.data() + size, plain.size() - size, &count) != 1) {
      const int error = SSL_get_error(ssl_, 0);
      ended_ = error == SSL_ERROR_ZERO_RETURN;
      if (!ended_ && error != SSL_ERROR_WANT_READ) Refuse(TakeCause());
      break;
    }
    size += count;
    if (buffers_.input.empty() && SSL_pending(ssl_) == 0) break;
  }
  buffers_.input = {};
  return refused() ? 0 : size;
}

void Stream::Encrypt(std::string_view plain, std::string& out) {
  buffers_.out = &out;
  Recheck();
  if (refused()) return;
  CHECK(state_ == State::kOpen);
  size_t count = 0;
  if (SSL_write_ex(ssl_, plain.data(), plain.size(), &count) != 1) Refuse(TakeCause());
}

void Stream::SayGoodbye(std::string& out) {
  buffers_.out = &out;
  if (state_ == State::kOpen && SSL_shutdown(ssl_) < 0) ERR_clear_error();
}

void Stream::Handshake() {
  if (const int result = SSL_do_handshake(ssl_); result != 1) {
    if (SSL_get_error(ssl_, result) != SSL_ERROR_WANT_READ) Refuse(TakeCause());
    return;
  }
  state_ = State::kOpen;
  const X509* leaf = SSL_get0_peer_certificate(ssl_);
  if (leaf == nullptr) return;
  context_.AddCertified(*this);
  common_name_ = CommonName(leaf);
  if (context_.checks_addresses()) CheckAddress();
}

// As in etcd, a certificate that names no host is good from any address.
void Stream::CheckAddress() {
  X509* leaf = SSL_get0_peer_certificate(ssl_);
  const Remote remote = RemoteOf(socket_);
  const std::vector<std::string> names = DnsNames(leaf);
  if (remote.local || (names.empty() && !HasIpAddresses(leaf))) return;
  if (IsValidFor(leaf, remote.host)) return;
  if (names.empty() || remote.host.empty()) {
    return OnAddressChecked(
        absl::UnauthenticatedError("is not valid for the address " + remote.host));
  }
  state_ = State::kChecking;
  on_answer_ = std::make_shared<NameChecker::Callback>([this](const absl::Status& status) {
    if (!checking()) return;
    OnAddressChecked(status);
    on_checked_();
  });
  if (const auto known = context_.name_checker().Check(remote.host, names, on_answer_)) {
    OnAddressChecked(*known);
  }
}

void Stream::OnAddressChecked(const absl::Status& status) {
  if (status.ok()) {
    state_ = State::kOpen;
  } else {
    Refuse(absl::StrCat(Describe(SSL_get0_peer_certificate(ssl_)), " ", status.message()));
  }
}

// Judges the client's certificate by the files that were loaded since it was last judged.
void Stream::Recheck() {
  if (loads_seen_ == context_.loads() || (state_ != State::kOpen && state_ != State::kChecking)) {
    return;
  }
  const bool authority_removed =
      std::exchange(loads_seen_, context_.loads()) < context_.last_removal();
  const Chain chain = ChainOf(SSL_get0_peer_certificate(ssl_), SSL_get_peer_cert_chain(ssl_));
  if (chain.empty()) return;
  const absl::Status status = authority_removed
                                  ? context_.trust()->VerifyAgain(chain, Role::kClient)
                                  : context_.trust()->CheckRevocation(chain);
  if (!status.ok()) Refuse(std::string(status.message()));
}

void Stream::EndIfDistrusted() {
  if (refused()) return;
  Recheck();
  if (refused()) on_checked_();
}

void Stream::Refuse(const std::string& cause) {
  if (std::exchange(state_, State::kRefused) == State::kRefused) return;
  context_.LogRefusal(RemoteOf(socket_).Text(), cause);
}

}  // namespace bulkhead::tls
