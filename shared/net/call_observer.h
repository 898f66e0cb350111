#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "shared/net/call.h"

namespace bulkhead::net {

// What an observer remembers of one call.
struct CallNotes {
  struct Extra {
    virtual ~Extra() = default;
  };

  const Call* call = nullptr;
  const CallHandler* handler = nullptr;  // Null until it has been given a message.
  TimePoint started;
  uint64_t request_bytes = 0;
  uint64_t response_bytes = 0;
  std::unique_ptr<Extra> extra;
};

// Sees every call of one method that came from the network, by whatever protocol.
class CallObserver {
 public:
  virtual ~CallObserver() = default;

  virtual void OnStart(const Call& call, CallNotes& notes) = 0;
  // Must pass the message on to the handler.
  virtual void Deliver(CallNotes& notes, CallHandler& handler, std::string_view message) = 0;
  virtual void OnSent(CallNotes& notes, size_t bytes) = 0;
  // The next bytes of the responses. Only for a call whose notes have an `extra`.
  virtual void OnResponseBytes(CallNotes& /*notes*/, std::string_view /*bytes*/) {}
  virtual void OnEnd(CallNotes& notes, const absl::Status& status) = 0;
};

// A member of each call, which reports the call's progress to its method's observer, if there is an
// observer. The call must use End or Cancel before it destroys its handler.
class Observation {
 public:
  Observation() = default;
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

  void Start(const Method& method, const Call& call) {
    observer_ = method.observer.get();
    notes_.call = &call;
    if (observer_ != nullptr) observer_->OnStart(call, notes_);
  }
  void Deliver(CallHandler& handler, std::string_view message) {
    if (observer_ == nullptr) return handler.OnMessage(message);
    notes_.handler = &handler;
    observer_->Deliver(notes_, handler, message);
  }
  void Sent(size_t bytes) {
    if (observer_ != nullptr) observer_->OnSent(notes_, bytes);
  }
  void Show(std::string_view response_bytes) {
    if (notes_.extra != nullptr && observer_ != nullptr)
      observer_->OnResponseBytes(notes_, response_bytes);
  }
  void End(const absl::Status& status) {
    if (observer_ != nullptr) std::exchange(observer_, nullptr)->OnEnd(notes_, status);
  }
  // Does nothing after End.
  void Cancel() {
    if (observer_ != nullptr) End(absl::CancelledError());
  }

 private:
  CallObserver* observer_ = nullptr;
  CallNotes notes_;
};

}  // namespace bulkhead::net
