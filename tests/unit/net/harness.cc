#include "tests/unit/net/harness.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <future>

#include "shared/base/check.h"
#include "shared/base/status.h"

namespace bulkhead::test {
namespace {

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

template <typename Address>
Fd Listen(int family, const Address& address) {
  Fd listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  CHECK(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  CHECK(listen(listener.get(), SOMAXCONN) == 0);
  return listener;
}

}  // namespace

bool Eventually(const std::function<bool()>& condition) {
  const TimePoint deadline = Clock::now() + kPatience;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

Fd ListenOnLoopback() { return Listen(AF_INET, Loopback(0)); }

Fd ListenOnPath(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return Listen(AF_UNIX, address);
}

uint16_t PortOf(const Fd& listener) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  CHECK(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.sin_port);
}

TestServer::~TestServer() {
  if (!thread_.joinable()) return;
  Run([this] { loop.Stop(); });
  thread_.join();
}

void TestServer::Start(const net::ServerOptions& options) {
  Fd listener = ListenOnLoopback();
  port = PortOf(listener);
  server = std::make_unique<net::Server>(loop, options);
  server->Serve(std::move(listener), {.grpc = &methods, .http = http ? &http : nullptr});
  thread_ = std::thread([this] { loop.Run(); });
}

void TestServer::Run(const std::function<void()>& work) {
  const auto done = std::make_shared<std::promise<void>>();
  const std::future<void> finished = done->get_future();
  loop.Post([&work, done] {
    work();
    done->set_value();
  });
  finished.wait();
}

Socket::Socket(uint16_t port) : Socket(Fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), port) {}

Socket::Socket(Fd socket, uint16_t port) : socket_(std::move(socket)) {
  const timeval patience{.tv_sec = kPatience.count()};
  const int on = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address = Loopback(port);
  CHECK(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
}

void Socket::Send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    CHECK(count >= 0 || errno != EAGAIN);  // Out of patience.
    if (count < 0) return;
    bytes.remove_prefix(count);
  }
}

void Socket::SendChunk(std::string_view bytes) {
  Send(absl::StrCat(absl::Hex(bytes.size()), "\r\n", ToAbsl(bytes), "\r\n"));
}

void Socket::HalfClose() { shutdown(socket_.get(), SHUT_WR); }

bool Socket::Fill() {
  std::array<char, 64 << 10> bytes;
  const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (count < 0 && errno == EINTR) return true;
  CHECK(count >= 0 || errno != EAGAIN);  // Out of patience.
  if (count > 0) buffer_.append(bytes.data(), count);
  ended_ = count <= 0;
  return !ended_;
}

std::string Socket::Read(size_t size) {
  while (buffer_.size() < size && Fill()) {
  }
  std::string bytes = buffer_.substr(0, size);
  buffer_.erase(0, size);
  return bytes;
}

std::string Socket::ReadLine() {
  while (buffer_.find("\r\n") == std::string::npos) {
    if (!Fill()) return "";
  }
  std::string line = Read(buffer_.find("\r\n"));
  Read(2);
  return line;
}

HttpResponse Socket::ReadHead() {
  HttpResponse response;
  const std::string status_line = ReadLine();
  if (status_line.empty()) return response;
  CHECK(status_line.starts_with("HTTP/1."));
  response.status = std::stoi(status_line.substr(status_line.find(' ')));
  for (std::string line = ReadLine(); !line.empty(); line = ReadLine()) {
    const size_t colon = line.find(": ");
    response.headers[absl::AsciiStrToLower(line.substr(0, colon))] = line.substr(colon + 2);
  }
  return response;
}

std::string Socket::ReadChunk() {
  const std::string size_line = ReadLine();
  if (size_line.empty()) return "";
  std::string chunk = Read(std::stoul(size_line, nullptr, 16));
  ReadLine();
  return chunk;
}

HttpResponse Socket::ReadResponse() {
  HttpResponse response = ReadHead();
  if (response.headers.contains("content-length")) {
    response.body = Read(std::stoul(response.headers["content-length"]));
  } else if (response.headers.contains("transfer-encoding")) {
    for (std::string chunk = ReadChunk(); !chunk.empty(); chunk = ReadChunk()) {
      response.body += chunk;
    }
  } else {
    response.body = ReadToEnd();
  }
  response.complete = !ended_;
  return response;
}

std::string HttpRequestText(std::string_view method, std::string_view target, std::string_view body,
                            std::string_view headers) {
  const char* host = headers.find("Host:") == std::string_view::npos ? "Host: localhost\r\n" : "";
  return absl::StrCat(ToAbsl(method), " ", ToAbsl(target), " HTTP/1.1\r\n", ToAbsl(headers), host,
                      "Content-Length: ", body.size(), "\r\n\r\n", ToAbsl(body));
}

}  // namespace bulkhead::test
