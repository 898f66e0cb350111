#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/dial/connector.h"
#include "shared/net/byte_queue.h"

namespace bulkhead::tls {
struct ClientContext;
class ClientStream;
}  // namespace bulkhead::tls

namespace bulkhead::net {

// The bytes of one connection that we make, in the clear or under TLS.
class ClientSocket : private EventLoop::FdHandler {
 public:
  // No method may destroy the socket.
  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void OnConnected() = 0;  // Before any TLS handshake.
    virtual void OnBytes(std::string_view bytes) = 0;
    // writable() may have become true.
    virtual void OnWritable() = 0;
    // The last call. It may come from within Write.
    virtual void OnBroken(const absl::Status& status) = 0;
  };

  // Speaks TLS if given `tls`. The kernel drops a connection whose bytes go unacknowledged for
  // `write_timeout`.
  ClientSocket(EventLoop& loop, Resolver& resolver, const Url& url, const ConnectOptions& options,
               const tls::ClientContext* tls, Duration write_timeout, Handler& handler);
  ~ClientSocket() override;

  // It is connected, past any handshake, and has no output waiting.
  bool writable() const;
  // What it has been waiting for, as an error. OK once the handshake is over.
  absl::Status Problem() const;
  // Whether newer TLS files accept the server. They never do during a handshake.
  bool IsTrustedBy(const tls::ClientContext& context) const;

  // Requires writable(). What the socket does not take waits.
  void Write(std::string_view bytes);
  // The handler hears nothing more.
  void Close();

 private:
  void OnConnected(absl::StatusOr<Fd> socket);
  void OnReady(uint32_t epoll_events) override;
  void Read();
  void Decrypt(std::string_view input);
  void Send(std::string_view bytes);
  size_t SendSome(std::string_view bytes);
  void Break(const absl::Status& status);

  EventLoop& loop_;
  Handler& handler_;
  const Duration write_timeout_;
  std::unique_ptr<tls::ClientStream> tls_;
  Connector connector_;
  Fd socket_;
  bool closed_ = false;
  int write_error_ = 0;
  ByteQueue unsent_;
};

}  // namespace bulkhead::net
