#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "shared/net/server.h"

namespace bulkhead::test {

// Long enough for a loaded machine. A test that waits this long has failed.
inline constexpr std::chrono::seconds kPatience(60);

// Returns whether the condition came true.
bool Eventually(const std::function<bool()>& condition);

Fd ListenOnLoopback();
Fd ListenOnPath(const std::string& path);
uint16_t PortOf(const Fd& listener);

// A server on a thread of its own, listening on a free loopback port.
class TestServer {
 public:
  TestServer() = default;
  ~TestServer();

  // Set `methods` and `http` first.
  void Start(const net::ServerOptions& options = {});
  // Runs `work` on the server's thread, and waits for it.
  void Run(const std::function<void()>& work);

  EventLoop loop;
  net::MethodTable methods;
  net::HttpService http;
  std::unique_ptr<net::Server> server;
  uint16_t port = 0;

 private:
  std::thread thread_;
};

struct HttpResponse {
  int status = 0;                              // Zero if the connection ended first.
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string body;
  bool complete = false;
};

// A blocking client.
class Socket {
 public:
  explicit Socket(uint16_t port);
  // Connects an existing socket.
  Socket(Fd socket, uint16_t port);

  // Stops early if the connection breaks.
  void Send(std::string_view bytes);
  void SendChunk(std::string_view bytes);
  void HalfClose();
  // Fewer bytes mean that the connection ended.
  std::string Read(size_t size);
  std::string ReadToEnd() { return Read(SIZE_MAX); }

  HttpResponse ReadHead();
  // Empty at the end of the body or of the connection.
  std::string ReadChunk();
  HttpResponse ReadResponse();

 private:
  bool Fill();
  std::string ReadLine();

  Fd socket_;
  std::string buffer_;
  bool ended_ = false;
};

// `headers` is whole lines.
std::string HttpRequestText(std::string_view method, std::string_view target,
                            std::string_view body = "", std::string_view headers = "");

}  // namespace bulkhead::test
