#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemons/frontend/request/call_context.h"
#include "proto/bulkhead/ipc.pb.h"

namespace bulkhead::frontend {

// What is checked about a caller before the call's handler is made.
struct AuthCheck {
  // Which users and roles the caller is judged by.
  enum class State : uint8_t {
    kCurrent,  // The cluster's current state, after a ReadIndex round.
    // The same, unless this member is cut off from any leader. Then the last that it knows.
    kCurrentOrLastKnown,
    kLastKnown,
    kLeftToQuery,  // The handler's own query is checked, so the gate lets the call through.
  };

  // If this is empty, the call only waits for this member to reach `state`.
  std::optional<ipcpb::Authorize::Need> need;
  State state = State::kCurrent;
  // Ask the leader's applier, so that this member need not have caught up. Only for a call that
  // reveals no data.
  bool at_leader = false;
};

// Holds a call's first message until an applier has approved the caller, and then makes the real
// handler. Unless the leader's applier was asked, everything that the handler then reads comes from
// the state that was checked, or a later state.
class AuthGate : public net::CallHandler {
 public:
  using Rule = AuthCheck (*)(std::string_view request);

  // `factory` must outlive the gate.
  AuthGate(const CallContext& context, net::Call& call, Rule rule, const HandlerFactory& factory);

  void OnMessage(std::string_view message) override;
  void OnHalfClose() override;
  void OnRoom() override;

 private:
  void Ask();
  void Open(std::string_view message);
  void OnTimer();
  void OnChecked(const absl::Status& status);

  const CallContext& context_;
  net::Call& call_;
  const Rule rule_;
  const HandlerFactory& factory_;
  AuthCheck check_;
  std::string message_;
  RequestCharge kept_;
  Request request_;
  Timer timer_;
  TimePoint deadline_;
  std::unique_ptr<net::CallHandler> inner_;
};

}  // namespace bulkhead::frontend
