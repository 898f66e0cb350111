#pragma once

#include <functional>

#include "shared/base/fd.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::net {

// Accepts from a listening socket that other processes may share. While this process is out of
// descriptors, clients wait in the kernel's queue.
class Acceptor final : private EventLoop::FdHandler {
 public:
  // `accepted` gets non-blocking sockets, and must not destroy the acceptor.
  Acceptor(EventLoop& loop, Fd listener, std::function<void(Fd)> accepted);
  ~Acceptor() override;

 private:
  void OnReady(uint32_t epoll_events) override;
  void Rest();

  EventLoop& loop_;
  Fd listener_;
  std::function<void(Fd)> accepted_;
  Timer resume_;
  bool failing_ = false;
};

}  // namespace bulkhead::net
