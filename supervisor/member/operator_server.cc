#include "supervisor/member/operator_server.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "shared/control/protocol.h"

namespace bulkhead::supervisor {
namespace {

constexpr size_t kPendingMax = 64;
constexpr size_t kRequestBytesMax = 4 << 10;
constexpr Duration kRequestTimeout = std::chrono::seconds(10);
constexpr Duration kAcceptPause = std::chrono::milliseconds(100);

bool IsOwner(const Fd& connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         (peer.uid == geteuid() || peer.uid == 0);
}

}  // namespace

void Caller::Reply(const control::OperatorReply& reply) {
  const Fd connection = std::move(connection_);
  if (!connection.valid()) return;
  std::string bytes = control::Encode(reply);
  if (bytes.size() > control::kOperatorMessageBytesMax)
    bytes = control::Encode(control::OperatorReply{.error = "the reply is too large to send"});
  send(connection.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void OperatorServer::Serve(Fd listener) {
  listener_ = std::move(listener);
  Watch();
}

void OperatorServer::Watch() {
  watch_.emplace(loop_, listener_.get(), [this] { loop_.Defer([this] { Accept(); }); });
}

void OperatorServer::Pause() {
  watch_.reset();
  accept_pause_.Cancel();
  while (!pending_.empty()) Read(pending_.begin());
}

void OperatorServer::Accept() {
  if (!watch_) return;
  Fd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!connection.valid()) {
    if (errno == EAGAIN) return;
    watch_.reset();  // The socket stays readable, so watching it would spin.
    return accept_pause_.StartAfter(kAcceptPause);
  }
  if (!IsOwner(connection))
    return Caller(std::move(connection)).Reply({.error = "only its owner may control the member"});
  if (pending_.size() == kPendingMax) Read(pending_.begin());
  const auto pending = pending_.emplace(pending_.end());
  pending->connection = std::move(connection);
  // Read destroys `pending`. A timer's callback may do that but a watch's may not, so the watch
  // only makes the timer fire.
  pending->timeout.emplace(loop_, [this, pending] { Read(pending); });
  pending->timeout->StartAfter(kRequestTimeout);
  pending->watch.emplace(loop_, pending->connection.get(), [pending] {
    if (!std::exchange(pending->readable, true)) pending->timeout->StartAfter({});
  });
}

void OperatorServer::Read(std::list<Pending>::iterator pending) {
  pending->watch.reset();
  Caller caller(std::move(pending->connection));
  pending_.erase(pending);

  std::string bytes(kRequestBytesMax, '\0');
  const ssize_t size = recv(caller.connection().get(), bytes.data(), bytes.size(), 0);
  if (size <= 0) return caller.Reply({.error = "the request did not arrive in time; try again"});
  bytes.resize(size);
  const auto request = control::Decode<control::OperatorRequest>(bytes);
  if (!request) return caller.Reply({.error = "the request is malformed"});
  if (request->version != control::kOperatorVersion) {
    return caller.Reply(
        {.error = absl::StrCat("the request is of version ", request->version,
                               ", and this member speaks ", control::kOperatorVersion)});
  }
  const auto handler = handlers_.find(request->command);
  if (handler == handlers_.end()) {
    return caller.Reply({.error = absl::StrCat("this member does not know the request \"",
                                               absl::CHexEscape(request->command), "\"")});
  }
  handler->second(*request, std::move(caller));
}

}  // namespace bulkhead::supervisor
