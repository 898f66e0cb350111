#pragma once

#include <optional>

#include "supervisor/member/daemons.h"

namespace bulkhead::supervisor {

// Stops a member: Raft hands over leadership, and then the daemons stop, one component at a time.
class Shutdown {
 public:
  Shutdown(EventLoop& loop, Daemons& daemons, Duration hand_over_timeout);

  // For each turn's end. Returns true once every daemon has gone.
  bool Advance();

 private:
  void OnTimeout();

  Daemons& daemons_;
  Timer timer_;
  const uint64_t ticket_;
  bool handing_over_ = true;
  std::optional<ipc::Component> stopping_;
};

}  // namespace bulkhead::supervisor
