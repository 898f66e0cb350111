#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shared/base/log.h"
#include "shared/config/config.h"
#include "shared/ipc/port.h"

// What the supervisor and its daemons say to each other. An order goes to a daemon, and a report
// comes from it. A ticket is a number that matches a report to the order that it answers.
//
// Everything is a MessagePack map, so a reader skips the keys that it does not know and keeps its
// defaults for those that are missing.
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

// Which URLs name a listening socket. Only a client port can have both.
enum class Schemes : uint8_t { kPlain, kTls, kBoth };

enum class Kind : uint8_t {
  // Over the link (see link.h), to a daemon.
  // `peer` is the daemon. Descriptors: `listeners`, the runtime directory, locks, `shared_files`.
  kSetup = 1,
  kAttach = 2,  // `peer`, `side`. Descriptors: a channel's memory and two eventfds.
  kDetach = 3,  // `peer`.
  // Over the link, from a daemon: `text` is why it is about to exit, or `backtrace` is where it
  // has crashed.
  kLastWords = 4,

  // Over ZeroMQ, from a daemon.
  kHello = 20,  // `build`. It then touches nothing until it has its configuration.
  kReady = 21,
  kDone = 22,  // The task with `ticket`.
  kPong = 23,
  kTlsUsed = 24,  // The kTls with `ticket`. `text`, unless it is empty, is why it failed.
  // Over ZeroMQ, to a daemon.
  kConfig = 40,    // `text` is an encoded Config.
  kStop = 42,      // `grace`, if not zero, is how long a front end that has a successor may drain.
  kPing = 43,      // Answered from the event loop.
  kLogLevel = 44,  // `text`.
  kRelease = 45,   // Ends kPrepare and kHold.
  kLiveSettings = 46,  // `text` is an encoded Config, for CopyLiveSettings.
  // `text` is an encoded tls::Material, and `ticket` names it. It comes before kConfig, and at each
  // change.
  kTls = 50,

  // Tasks: orders with a `ticket`, each answered by kDone.
  kHandOver = 60,
  kPrepare = 61,  // `peer.component` will be replaced: do now whatever shortens the pause.
  kHold = 62,     // To a front end: hold new requests, and finish those under way.
  // The supervisor is about to exec: keep log lines back. Answered by a LogLine, behind the others.
  kPark = 63,
  kResume = 64,  // Ends kPark. It is sent until it is answered, as the sockets must reconnect.
};

// The versions of the protocols and file formats that a program uses, by name.
using Formats = std::map<std::string, uint64_t>;

// A program's description of itself. A program may replace a running one only if it has the same
// `program` and all of the same `formats`.
struct Build {
  std::string version;
  std::string program;  // "raft", "supervisor", ...
  Formats formats;
};

struct Message {
  Kind kind{};
  ipc::Peer peer;
  uint32_t side = 0;
  std::vector<ListenerKind> listeners;
  std::vector<Schemes> schemes;  // One for each of `listeners`.
  std::vector<std::string> shared_files;
  std::string text;
  std::string backtrace;
  Build build;
  uint64_t ticket = 0;
  Duration grace{};
  uint32_t version = kProtocolVersion;
};

// The kind of a Message, which is quick to decode however large the rest is.
struct MessageKind {
  Kind kind{};
};

struct LogLine {
  ipc::Component component{};
  log::Record record;
  uint64_t dropped_before = 0;  // Lines that the daemon could not queue.
  // Instead of a record, the answer to kPark.
  uint64_t parked_session = 0;
  uint64_t parked_ticket = 0;
};

// T is any type that has a CODEC_FOR (see codec.h).
template <typename T>
std::string Encode(const T& value);
template <typename T>
std::optional<T> Decode(std::string_view bytes);

// "raft", "wal", "apply" or "api".
const char* ComponentName(ipc::Component component);

}  // namespace bulkhead::control
