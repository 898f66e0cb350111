#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <string_view>

#include "shared/net/server.h"

namespace bulkhead::fuzz {

// A real server on a Unix socket of its own, and one client at a time, all on this thread.
class Conversation {
 public:
  // `loop` and the services must outlive it.
  Conversation(EventLoop& loop, const net::ServerOptions& options, net::Services services);

  void Connect();
  // Returns once the server has read the bytes, or will not, and has said all that it has to say.
  void Send(std::string_view bytes);
  void HalfClose();
  // Returns all that the server sent.
  std::string Close();

 private:
  void Turn();
  void Listen();

  EventLoop& loop_;
  net::Server server_;
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t address_size_ = sizeof address_;
  Fd client_;
  std::string received_;
};

// Stands for a method's handler, and checks that the server keeps the rules of net::CallHandler.
// It answers each message with `Answer(message)`. A message's last byte may make it misbehave as
// real handlers do: 'p' pauses the call, 'f' fails it, and 'b' answers in parts.
class CheckedHandler : public net::CallHandler {
 public:
  CheckedHandler(net::Call& call, bool request_stream, size_t message_bytes_max);
  ~CheckedHandler() override;

  void OnMessage(std::string_view message) override;
  void OnHalfClose() override;

  static size_t LiveCount();
  static void ResumeAll();

 private:
  virtual std::string Answer(std::string_view message) = 0;

  net::Call& call_;
  const bool request_stream_;
  const size_t message_bytes_max_;
  size_t messages_ = 0;
  bool paused_ = false;
  bool finished_ = false;
};

}  // namespace bulkhead::fuzz
