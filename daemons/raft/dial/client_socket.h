#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/dial/connector.h"
#include "shared/net/byte_queue.h"

namespace bulkhead::raft {

struct TlsClientContext;
class TlsClientStream;

// An outgoing connection as a stream of bytes, with or without TLS.
class ClientSocket : private EventLoop::FdHandler {
 public:
  // A handler must not destroy the socket from within these calls.
  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void OnConnected() = 0;  // Before any TLS handshake.
    virtual void OnBytes(std::string_view bytes) = 0;
    // writable() may have become true.
    virtual void OnWritable() = 0;
    // No call follows this one. It may come from within Write.
    virtual void OnBroken(const absl::Status& status) = 0;
  };

  // Speaks TLS if given `tls`. The kernel drops a connection whose bytes go unacknowledged for
  // `write_timeout`.
  ClientSocket(EventLoop& loop, net::Resolver& resolver, const Url& url,
               const ConnectOptions& options, const TlsClientContext* tls, Duration write_timeout,
               Handler& handler);
  ~ClientSocket() override;

  // Whether the socket is connected, past any handshake, and has no output waiting.
  bool writable() const;
  // Why the connection is not established yet. OK once any handshake is over.
  absl::Status Problem() const;
  // Whether reloaded TLS files still accept the server. False during a handshake.
  bool IsTrustedBy(const TlsClientContext& context) const;

  // Requires writable(). Bytes that the kernel does not take at once are queued.
  void Write(std::string_view bytes);
  // The handler gets no further calls.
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
  std::unique_ptr<TlsClientStream> tls_;
  Connector connector_;
  Fd socket_;
  bool closed_ = false;
  int write_error_ = 0;
  net::ByteQueue unsent_;
};

}  // namespace bulkhead::raft
