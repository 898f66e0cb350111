#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "shared/control/operator.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::supervisor {

// An operator who is waiting for a reply. A Caller without a connection, as for SIGHUP, discards
// the reply.
class Caller {
 public:
  Caller() = default;
  explicit Caller(Fd connection) : connection_(std::move(connection)) {}

  // Never blocks, and closes the connection.
  void Reply(const control::OperatorReply& reply);
  const Fd& connection() const { return connection_; }

 private:
  Fd connection_;
};

// Takes bulkheadctl's requests, from the member's own user and from root.
class OperatorServer {
 public:
  // A handler may keep the caller, and reply later.
  using Handler = std::function<void(const control::OperatorRequest& request, Caller caller)>;

  explicit OperatorServer(EventLoop& loop)
      : loop_(loop), accept_pause_(loop, [this] { Watch(); }) {}

  void Handle(const std::string& command, Handler handler) {
    handlers_[command] = std::move(handler);
  }
  void Serve(Fd listener);
  int listener() const { return listener_.get(); }
  // Stops accepting, so that new connections wait in the socket's queue, and answers the
  // connections that have been accepted.
  void Pause();
  void Watch();

 private:
  // A connection whose request has not come yet.
  struct Pending {
    Fd connection;
    std::optional<ReadWatch> watch;
    std::optional<Timer> timeout;
    bool readable = false;
  };

  void Accept();
  void Read(std::list<Pending>::iterator pending);

  EventLoop& loop_;
  std::map<std::string, Handler> handlers_;
  Fd listener_;
  std::optional<ReadWatch> watch_;
  Timer accept_pause_;
  std::list<Pending> pending_;
};

}  // namespace bulkhead::supervisor
