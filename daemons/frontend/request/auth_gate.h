#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemons/frontend/request/call_context.h"
#include "proto/bulkhead/ipc.pb.h"

namespace bulkhead::frontend {

// What is asked of a caller before the handler is made.
struct AuthCheck {
  // Which users and roles the caller is judged by.
  enum class State : uint8_t {
    kCurrent,  // The cluster's, after a ReadIndex round.
    // The same, unless this member is cut off from any leader. Then the last that it knows.
    kCurrentOrLastKnown,
    kLastKnown,
  };

  // Without one, the call only waits for this member to reach that state.
  std::optional<ipcpb::Authorize::Need> need;
  State state = State::kCurrent;
  // The leader judges, so this member need not have caught up. For a call that shows no data.
  bool at_leader = false;
};

// Holds the first request of a call until an applier has approved of its caller. Unless that was
// the leader's, all that the handler then asks is answered from the same state, or a later one.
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
