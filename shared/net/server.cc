#include "shared/net/server.h"

#include <list>

#include "shared/net/acceptor.h"
#include "shared/net/connection.h"
#include "shared/net/protocols/http1_session.h"
#include "shared/net/protocols/http2_session.h"

namespace bulkhead::net {

class Server::Impl {
 public:
  Impl(EventLoop& loop, const ServerOptions& options)
      : loop_(loop),
        connections_(loop, options, {.http1 = NewHttp1Session, .http2 = NewHttp2Session}) {}

  void Serve(Fd listener, Services services) {
    acceptors_.emplace_back(loop_, std::move(listener), [this, services](Fd socket) {
      connections_.Add(std::move(socket), services);
    });
  }

  void Drain(Duration grace, std::function<void()> done) {
    acceptors_.clear();
    connections_.Drain(grace, std::move(done));
  }

  const Ledger& ledger() const { return connections_.ledger(); }

 private:
  EventLoop& loop_;
  ConnectionSet connections_;
  std::list<Acceptor> acceptors_;
};

Server::Server(EventLoop& loop, const ServerOptions& options)
    : impl_(std::make_unique<Impl>(loop, options)) {}

Server::~Server() = default;

void Server::Serve(Fd listener, Services services) { impl_->Serve(std::move(listener), services); }

const Ledger& Server::ledger() const { return impl_->ledger(); }

void Server::Drain(Duration grace, std::function<void()> done) {
  impl_->Drain(grace, std::move(done));
}

}  // namespace bulkhead::net
