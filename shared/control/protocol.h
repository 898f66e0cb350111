#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/log.h"
#include "shared/config/config.h"
#include "shared/ipc/port.h"

// What the supervisor and its daemons say to each other. Everything is a MessagePack map, so a
// reader skips the keys that it does not know and keeps its defaults for those that are missing.
namespace bulkhead::control {

inline constexpr uint32_t kProtocolVersion = 1;

// ZeroMQ sockets in the member's runtime directory.
inline constexpr const char* kControlSocket = "control";
inline constexpr const char* kLogSocket = "log";

// How a daemon's exit tells the supervisor what to do. Anything else is a crash.
inline constexpr int kExitRestart = 75;
inline constexpr int kExitFailMember = 78;
inline constexpr int kExitRetireMember = 79;

// What an inherited listening socket is for.
enum class ListenerKind : uint8_t {
  kPeer,
  kClient,      // gRPC and HTTP.
  kClientGrpc,  // gRPC alone, because --listen-client-http-urls is set.
  kClientHttp,
  kMetrics,
};

enum class Kind : uint8_t {
  // Over the link (see link.h), to a daemon.
  kSetup =
      1,  // `peer` is the daemon itself. Descriptors: `listeners`, the runtime directory, locks.
  kAttach = 2,  // `peer`, `side`. Descriptors: a channel's memory and two bells.
  kDetach = 3,  // `peer`.
  // Over the link, from a daemon: `text` is why it is about to exit.
  kLastWords = 4,

  // Over ZeroMQ, from a daemon.
  kHello = 20,
  kReady = 21,
  kHandedOver = 22,
  kPong = 23,
  // Over ZeroMQ, to a daemon.
  kConfig = 40,  // `text` is an encoded Config.
  kHandOver = 41,
  kStop = 42,
  kPing = 43,  // Answered from the event loop.
};

struct Message {
  Kind kind{};
  ipc::Peer peer;
  uint32_t side = 0;
  std::vector<ListenerKind> listeners;
  std::string text;
  uint32_t version = kProtocolVersion;
};

struct LogLine {
  ipc::Component component{};
  log::Record record;
  uint64_t dropped_before = 0;  // Lines that the daemon could not queue.
};

// T is Message, LogLine or Config.
template <typename T>
std::string Encode(const T& value);
template <typename T>
std::optional<T> Decode(std::string_view bytes);

// "raft", "wal", "apply" or "api".
const char* ComponentName(ipc::Component component);

}  // namespace bulkhead::control
