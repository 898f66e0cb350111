#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/dial/client_socket.h"

struct nghttp2_session;

namespace bulkhead::raft {

struct CallOptions {
  // `connect.timeout` also bounds the wait for the answer, once connected.
  ConnectOptions connect;
  // If set, the call uses TLS. The context is copied.
  const TlsClientContext* tls = nullptr;
  // After the answer, a server silent for the interval is pinged. The call ends if that ping, or
  // any write, goes unacknowledged for the timeout.
  Duration keepalive_interval{};
  Duration keepalive_timeout{};
};

// One gRPC call on a connection of its own, which sends many messages and expects one answer.
// There are no callbacks: the owner polls the call at the end of each turn of the event loop, and
// every change causes a turn. Destroying the call closes the connection.
class ClientCall : private ClientSocket::Handler {
 public:
  // Connects, and sends `first`.
  ClientCall(EventLoop& loop, net::Resolver& resolver, const Url& url, const CallOptions& options,
             std::string_view method, std::string first);
  ~ClientCall() override;

  // The server's first message.
  const std::optional<std::string>& answer() const { return answer_; }
  bool ended() const { return !status_.ok(); }
  // Why the call ended, or else why it has no answer yet. Never OK.
  absl::Status Problem() const;
  bool IsTrustedBy(const TlsClientContext& context) const { return socket_.IsTrustedBy(context); }

  // Whether the socket has taken all of the previous message.
  bool writable() const { return !ended() && unframed_bytes_ == 0 && socket_.writable(); }
  // Requires writable(). Takes the message, and leaves an empty buffer to be used again.
  void Write(std::string& message);

 private:
  struct Callbacks;

  void OnConnected() override;
  void OnBytes(std::string_view bytes) override;
  void OnWritable() override;
  void OnBroken(const absl::Status& status) override { End(status); }

  void AppendData(size_t size);
  void OnHeader(std::string_view name, std::string_view value);
  void OnData(std::string_view bytes);
  absl::Status Verdict() const;
  void OnTimer();
  void End(const absl::Status& status);

  EventLoop& loop_;
  const Duration answer_timeout_;
  const Duration keepalive_interval_;
  const Duration keepalive_timeout_;
  ClientSocket socket_;
  nghttp2_session* session_ = nullptr;
  int32_t stream_id_ = 0;
  std::string message_;
  size_t unframed_bytes_ = 0;      // Of `message_` and its gRPC prefix, not yet in a frame.
  std::string* frames_ = nullptr;  // Where nghttp2's output goes, during OnWritable.
  std::string partial_answer_;
  std::optional<std::string> answer_;
  std::string http_status_;
  std::string grpc_status_;
  std::string grpc_message_;
  bool heard_ = false;
  bool pinged_ = false;
  absl::Status status_;
  Timer timer_{loop_, [this] { OnTimer(); }};
};

}  // namespace bulkhead::raft
