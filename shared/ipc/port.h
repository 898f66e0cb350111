#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string_view>
#include <type_traits>

// How a daemon's logic talks to the other daemons of its member, without knowing about rings.
namespace bulkhead::ipc {

// Raised when a message changes its meaning. Adding a message, or a field at the end of one, does
// not need it: unknown messages are ignored and missing fields read as zero.
inline constexpr uint32_t kProtocolVersion = 2;

enum class Component : uint8_t { kRaft, kWal, kApply, kApi };

enum class Type : uint16_t;  // See messages.h.

// The daemon at the other end of a port.
struct Peer {
  Component component{};
  // Random, non-zero, and new for each run of a process.
  uint64_t session = 0;

  bool operator==(const Peer&) const = default;
};

// A received message. Its bytes last until the receiver returns.
struct Message {
  template <typename T>
  T As() const {
    T result{};
    std::memcpy(static_cast<void*>(&result), header.data(), std::min(header.size(), sizeof result));
    return result;
  }

  Type type{};
  std::string_view header;
  std::string_view payload;
};

// One end of an ordered, two-way link. When either process dies, what was in flight may be lost.
class Port {
 public:
  virtual ~Port() = default;

  // Never blocks and never refuses: what does not fit the ring waits in the sender's memory. So a
  // sender that can produce without limit must check HasRoom. The payload is the parts joined.
  template <typename T>
  void Send(const T& header, std::initializer_list<std::string_view> payload = {}) {
    Write(T::kType, Bytes(header), payload, true);
  }

  // The same, but does not wake a sleeping receiver: it arrives with whatever next does.
  template <typename T>
  void SendQuietly(const T& header, std::initializer_list<std::string_view> payload = {}) {
    Write(T::kType, Bytes(header), payload, false);
  }

  // Bytes waiting for space in the ring. The sender's loop takes a turn when space appears.
  virtual size_t Backlog() const = 0;
  bool HasRoom() const { return Backlog() == 0; }

  // Stops or resumes delivery from the other end, from the next message on. This is how a receiver
  // pushes back.
  virtual void PauseReceiving(bool paused) = 0;

 protected:
  virtual void Write(Type type, std::string_view header,
                     std::initializer_list<std::string_view> payload, bool wake) = 0;

 private:
  template <typename T>
  static std::string_view Bytes(const T& header) {
    static_assert(std::is_empty_v<T> || std::has_unique_object_representations_v<T>,
                  "padding would be read as a field by a later version");
    return {reinterpret_cast<const char*>(&header), std::is_empty_v<T> ? 0 : sizeof header};
  }
};

// A daemon's logic. Raft has ports to all the others, and the applier to each front end.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // The port lasts until OnDetach. A dead daemon is detached before its successor is attached. A
  // starting daemon gets the ports to all that are running before it gets any message.
  virtual void OnAttach(const Peer& peer, Port& port) = 0;
  virtual void OnDetach(const Peer& peer) = 0;
  virtual void OnMessage(const Peer& peer, const Message& message) = 0;
  // After a batch of messages, and after anything else that woke the process.
  virtual void OnTurnEnd() = 0;
};

}  // namespace bulkhead::ipc
