#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "daemons/raft/dial/client_socket.h"
#include "shared/net/http.h"

namespace bulkhead::raft {

struct HttpRequest {
  std::string method = "GET";
  std::string path;
  net::HttpHeaders headers{};
  std::string body{};
  bool is_chunked = false;  // The body follows through WriteChunk.
  // The call fails once no byte has passed either way for this long.
  Duration silence_max = std::chrono::seconds(5);
  // If set, gets the body of a response with status 200 as it arrives. It must not destroy the
  // call.
  std::function<void(std::string_view)> on_body{};
};

// HTTP/1.1 requests, one at a time, on a connection of their own. As with ClientCall, the owner
// polls it at the end of each turn, and every change causes a turn.
class HttpCall : private ClientSocket::Handler {
 public:
  HttpCall(EventLoop& loop, net::Resolver& resolver, const Url& url, const ConnectOptions& options,
           const TlsClientContext* tls, HttpRequest request);
  ~HttpCall() override;

  // 0 until the response's headers have arrived.
  int status() const;
  std::string Header(const std::string& name) const;
  const std::string& body() const { return body_; }
  bool is_complete() const;
  bool ended() const { return is_complete() || !failure_.ok(); }
  // Why there is no whole response.
  const absl::Status& failure() const { return failure_; }
  bool IsTrustedBy(const TlsClientContext& context) const { return socket_.IsTrustedBy(context); }

  bool CanRepeat() const;
  // Requires CanRepeat().
  void Begin(HttpRequest request);

  size_t unsent_bytes() const { return unsent_.size(); }
  // An empty chunk ends the body.
  void WriteChunk(std::string_view chunk);

 private:
  struct Parser;

  void OnConnected() override {}
  void OnBytes(std::string_view bytes) override;
  void OnWritable() override;
  void OnBroken(const absl::Status& status) override;

  EventLoop& loop_;
  const std::string host_;
  HttpRequest request_;
  std::unique_ptr<Parser> parser_;
  net::ByteQueue unsent_;
  net::ByteQueue unparsed_;
  std::string body_;
  absl::Status failure_;
  ClientSocket socket_;
  Timer silence_{loop_, [this] { OnBroken(absl::DeadlineExceededError("no answer")); }};
};

}  // namespace bulkhead::raft
