#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemons/raft/dial/client_socket.h"

struct nghttp2_session;

namespace bulkhead::net {

struct CallOptions {
  // Its timeout also bounds the wait between connecting and the answer.
  ConnectOptions connect;
  // With this, the call speaks TLS. It is copied.
  const tls::ClientContext* tls = nullptr;
  // After the answer, a server silent for the interval is pinged. The call ends if that ping, or
  // any write, goes unacknowledged for the timeout.
  Duration keepalive_interval{};
  Duration keepalive_timeout{};
};

// One gRPC call on a connection of its own, which writes messages and expects one in return. It
// calls nobody back: every change is followed by the end of a turn, where its owner can look.
// Destroying it closes the connection.
class ClientCall : private ClientSocket::Handler {
 public:
  // Connects, and sends `first`.
  ClientCall(EventLoop& loop, Resolver& resolver, const Url& url, const CallOptions& options,
             std::string_view method, std::string first);
  ~ClientCall() override;

  // The server's first message.
  const std::optional<std::string>& answer() const { return answer_; }
  bool ended() const { return !status_.ok(); }
  // Why it ended, or else why it has no answer yet. Never OK.
  absl::Status Problem() const;
  bool IsTrustedBy(const tls::ClientContext& context) const { return socket_.IsTrustedBy(context); }

  // Whether the last message has left.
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
  size_t unframed_bytes_ = 0;      // Of the message and its prefix.
  std::string* frames_ = nullptr;  // While nghttp2 writes.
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

}  // namespace bulkhead::net
