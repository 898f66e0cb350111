#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "shared/ipc/messages.h"
#include "shared/trace/span.h"

namespace bulkhead::trace {

// Makes the spans of Raft, the WAL writer or the applier by watching marked requests enter and
// leave through its rings. So their logic knows nothing of tracing, and pays nothing without it.
class RingTracer {
 public:
  // Past this many unfinished spans, the oldest is given up.
  static constexpr size_t kOpenMax = 4096;

  explicit RingTracer(ipc::Component self) : self_(self) {}

  // Before and after the daemon handles a message.
  void OnReceive(const ipc::Peer& from, const ipc::Message& message);
  void OnHandled();
  // If the payload is sent in parts, `message` need hold only the first.
  void OnSend(const ipc::Peer& to, const ipc::Message& message);

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // A front end's session, and its request.
  struct Open {
    Span span;
    uint64_t serial = 0;
    uint64_t bytes_sent = 0;
  };

  // Each returns the request's open span, or null if the request is not traced.
  Span* Begin(Key key, std::string_view envelope, std::string_view name);
  Span* BeginEntry(const ipc::Message& message, std::string_view name);
  void End(Key key, uint64_t code = 0);
  void OnRaftSend(const ipc::Message& message);
  void OnResult(uint64_t session, const ipc::Message& message);

  const ipc::Component self_;
  std::map<Key, Open> open_;
  std::map<uint64_t, Key> by_age_;
  uint64_t last_serial_ = 0;
  std::optional<Key> applying_;
  uint64_t replay_to_ = 0;  // Entries up to here were traced when they were first applied.
  bool leads_ = false;
};

}  // namespace bulkhead::trace
