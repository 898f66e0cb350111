#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace zmq {
class context_t;  // NOLINT(readability-identifier-naming): cppzmq names it.
class socket_t;   // NOLINT(readability-identifier-naming): cppzmq names it.
}  // namespace zmq

namespace bulkhead::control {

// ZeroMQ answers a larger message by dropping the connection, so Send refuses one. An order goes
// from a router to a dealer, and may hold all of a daemon's TLS files.
inline constexpr size_t kOrderBytesMax = 256 << 20;
inline constexpr size_t kReportBytesMax = 4 << 20;  // Any other message.

// The ZeroMQ sockets of one process, all in one runtime directory. Any thread may use them, and
// nothing blocks except Close. A queue holds 4,096 messages; past that, or for a dealer that
// its router cannot reach, Send fails.
class Sockets {
 public:
  enum class Type : uint8_t { kRouter, kDealer, kPull, kPush };
  using Id = size_t;
  // Part of a received message. A copy shares its bytes.
  struct Part {
    std::string_view bytes;
    std::shared_ptr<void> owner;
  };

  // Going through the directory's descriptor avoids the 107-byte limit on a socket's path.
  explicit Sockets(int runtime_dir_fd);
  ~Sockets();

  // A router or puller binds to `name`; a dealer or pusher connects to it.
  absl::StatusOr<Id> Open(Type type, const char* name, const std::string& identity = {});

  // A descriptor that becomes readable only when the socket's state changes. So call Receive until
  // it returns nothing, and again after each Send.
  int ReadinessFd(Id socket);
  bool Send(Id socket, std::initializer_list<std::string_view> parts);
  // A message's parts, or none if no message is waiting.
  std::vector<Part> Receive(Id socket);

  // Waits briefly for what is queued to leave. Later sends fail.
  void Close();

 private:
  int runtime_dir_fd_;
  std::mutex mutex_;
  std::unique_ptr<zmq::context_t> context_;
  std::vector<zmq::socket_t> sockets_;
  std::vector<size_t> send_bytes_max_;  // For each socket.
};

}  // namespace bulkhead::control
