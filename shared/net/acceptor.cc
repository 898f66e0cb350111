#include "shared/net/acceptor.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <cerrno>

#include "shared/base/check.h"
#include "shared/base/log.h"

namespace bulkhead::net {
namespace {

// Few, so that the processes which share a socket also share a burst of clients.
constexpr int kAcceptsPerTurnMax = 8;
constexpr Duration kRest = std::chrono::milliseconds(100);

}  // namespace

Acceptor::Acceptor(EventLoop& loop, Fd listener, std::function<void(Fd)> accepted)
    : loop_(loop),
      listener_(std::move(listener)),
      accepted_(std::move(accepted)),
      resume_(loop, [this] { loop_.Watch(listener_.get(), EPOLLIN, this); }) {
  CHECK(fcntl(listener_.get(), F_SETFL, fcntl(listener_.get(), F_GETFL) | O_NONBLOCK) == 0);
  loop_.Watch(listener_.get(), EPOLLIN, this);
}

Acceptor::~Acceptor() { loop_.Unwatch(listener_.get()); }

void Acceptor::OnReady(uint32_t /*epoll_events*/) {
  for (int i = 0; i < kAcceptsPerTurnMax; ++i) {
    Fd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket.valid()) {
      accepted_(std::move(socket));
    } else if (errno == EAGAIN) {
      failing_ = false;
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      Rest();
      return;
    }
  }
}

// The socket stays readable, so watching it would spin.
void Acceptor::Rest() {
  if (!std::exchange(failing_, true)) {
    log::Warn("cannot accept connections; retrying", {{"error", ErrnoError("accept")}});
  }
  loop_.Unwatch(listener_.get());
  resume_.StartAfter(kRest);
}

}  // namespace bulkhead::net
