#include "shared/tls/stream.h"

#include <absl/strings/str_cat.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <optional>
#include <utility>

#include "shared/base/check.h"
#include "shared/tls/name_checker.h"
#include "shared/tls/protocol.h"
#include "shared/tls/trust.h"

namespace bulkhead::tls {
namespace {

struct Remote {
  std::string Text() const {
    if (host.empty()) return local ? "unix socket" : "gone";
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return absl::StrCat(is_ipv6 ? "[" : "", host, is_ipv6 ? "]:" : ":", port);
  }

  bool local = false;
  std::string host;
  std::string port;
};

Remote RemoteOf(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getpeername(socket, address, &size) != 0) return {};
  if (address->sa_family == AF_UNIX) return {.local = true};
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  // How a socket for both families shows an IPv4 client.
  constexpr std::string_view kMapped = "::ffff:";
  std::string_view text = host.data();
  if (text.starts_with(kMapped) && text.find('.') != std::string_view::npos) {
    text.remove_prefix(kMapped.size());
  }
  return {.host = std::string(text), .port = port.data()};
}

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
      loads_seen_(context.loads_),
      on_checked_(std::move(on_checked)) {
  if (context.ssl_ == nullptr) {
    Refuse("this member has no certificate");
    return;
  }
  ssl_ = SSL_new(context.ssl_.get());
  CHECK(ssl_ != nullptr);
  buffers_.Attach(ssl_);
  SSL_set_app_data(ssl_, this);
  SSL_set_accept_state(ssl_);
}

Stream::~Stream() {
  if (state_ == State::kHandshaking) Refuse("the client did not finish the handshake");
  if (state_ == State::kChecking) Refuse("DNS did not answer in time for the certificate's names");
  context_.certified_.erase(this);
  SSL_free(ssl_);
}

int Stream::VerifyClient(X509_STORE_CTX* presented, void* /*argument*/) {
  const auto* ssl = static_cast<const SSL*>(
      X509_STORE_CTX_get_ex_data(presented, SSL_get_ex_data_X509_STORE_CTX_idx()));
  Stream& stream = *static_cast<Stream*>(SSL_get_app_data(ssl));
  int error = 0;
  const absl::Status status = stream.context_.trust_->Verify(
      ChainOf(X509_STORE_CTX_get0_cert(presented), X509_STORE_CTX_get0_untrusted(presented)),
      Role::kClient, &error);
  X509_STORE_CTX_set_error(presented, error);
  if (!status.ok()) stream.Refuse(std::string(status.message()));
  return status.ok() ? 1 : 0;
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
  context_.certified_.insert(this);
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
  if (const auto known = context_.name_checker_->Check(remote.host, names, on_answer_)) {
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
  if (loads_seen_ == context_.loads_ || (state_ != State::kOpen && state_ != State::kChecking)) {
    return;
  }
  const bool authority_removed =
      std::exchange(loads_seen_, context_.loads_) < context_.last_removal_;
  const Chain chain = ChainOf(SSL_get0_peer_certificate(ssl_), SSL_get_peer_cert_chain(ssl_));
  if (chain.empty()) return;
  const absl::Status status = authority_removed ? context_.trust_->VerifyAgain(chain, Role::kClient)
                                                : context_.trust_->CheckRevocation(chain);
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
