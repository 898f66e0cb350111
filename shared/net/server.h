#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "shared/base/fd.h"
#include "shared/loop/event_loop.h"
#include "shared/net/account.h"
#include "shared/net/call.h"
#include "shared/net/http.h"
#include "shared/net/server_options.h"

namespace bulkhead::net {

// Serves gRPC and HTTP on the same ports, on one event loop.
class Server {
 public:
  Server(EventLoop& loop, const ServerOptions& options);
  ~Server();

  // Accepts from a listening socket, which other processes may be accepting from too.
  void Serve(Fd listener, Services services);

  // Stops accepting and tells clients to go elsewhere. Calls still open after `grace` end with
  // UNAVAILABLE. Calls `done` once every connection has closed.
  void Drain(Duration grace, std::function<void()> done);

  const Ledger& ledger() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bulkhead::net
