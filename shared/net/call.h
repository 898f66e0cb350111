#pragma once

#include <absl/status/status.h>

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/time.h"

namespace bulkhead::net {

class Account;

// The server's side of one RPC, whether it came as gRPC, JSON or WebSocket. Messages are encoded
// protobuf. No method calls the handler back or destroys it before returning.
class Call {
 public:
  virtual ~Call() = default;

  // The first value of a lower-case metadata key.
  virtual std::optional<std::string_view> Metadata(std::string_view key) const = 0;
  // The common name of the client's verified certificate, or empty. Always empty for a call that
  // came through the JSON gateway.
  virtual std::string_view CommonName() const { return {}; }
  // The account of the call's connection. Null for a call without a connection.
  virtual Account* account() const { return nullptr; }
  // TimePoint::max() if the client set no deadline. When it passes, the call ends with
  // DEADLINE_EXCEEDED.
  virtual TimePoint deadline() const = 0;

  // Queues one message, made of the parts joined. It leaves at the end of the loop's turn.
  virtual void Write(std::initializer_list<std::string_view> parts) = 0;
  // Opens one message whose `size` bytes follow through WritePart, so that a huge response never
  // has to be in memory. Finishing before the last part aborts the call.
  virtual void BeginMessage(size_t size) = 0;
  virtual void WritePart(std::string_view bytes) = 0;
  // Writes are always accepted, so a handler that can produce without limit must stop while this
  // is false. Once it has returned false, OnRoom follows when the client catches up.
  virtual bool HasRoom() = 0;
  // How much of what was written still waits for the client to take it.
  virtual size_t UnsentBytes() const { return 0; }

  // Ends the call after what was written. The handler hears nothing more, and is destroyed later in
  // the turn. Further writes and finishes are ignored.
  virtual void Finish(const absl::Status& status) = 0;

  // While paused the handler gets neither messages nor the half-close, and flow control holds the
  // client back.
  virtual void PauseReading(bool paused) = 0;
  // What has arrived of gRPC messages that the handler has not been given yet.
  virtual size_t UndeliveredBytes() const { return 0; }
};

// Serves one call. The call owns its handler and outlives it. If the call is cancelled, times out
// or loses its connection, the handler is simply destroyed.
class CallHandler {
 public:
  virtual ~CallHandler() = default;

  // The bytes last until it returns. A method without a request stream gets exactly one message.
  virtual void OnMessage(std::string_view message) = 0;
  // The client will send no more.
  virtual void OnHalfClose() {}
  virtual void OnRoom() {}
};

class CallObserver;  // See call_observer.h.

struct Method {
  bool request_stream = false;
  // May finish the call at once and return null.
  std::function<std::unique_ptr<CallHandler>(Call&)> start;
  std::shared_ptr<CallObserver> observer{};  // May be null.
  // For small calls that must get through under load. See Account::AdmitCall.
  bool urgent = false;
};

// By path, such as "/etcdserverpb.KV/Range".
using MethodTable = std::map<std::string, Method, std::less<>>;

}  // namespace bulkhead::net
