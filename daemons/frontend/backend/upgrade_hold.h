#pragma once

#include <functional>

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"

namespace bulkhead::frontend {

// A front end's part in the planned replacement of Raft or the applier. Most reads survive it by
// being sent again. Writes and half-sent answers cannot be repeated, so none may be in flight at
// the switch. The supervisor calls Prepare, Hold and Release in that order.
class UpgradeHold {
 public:
  using Done = std::function<void()>;

  UpgradeHold(EventLoop& loop, MemberState& member, RequestTable& requests)
      : loop_(loop), member_(member), requests_(requests), poll_(loop, [this] { Poll(); }) {}

  // Waits for the long answers that the applier has begun, without holding any request back.
  void Prepare(ipc::Component replaced, Done done);
  // Holds new requests back, and waits for the requests in flight.
  void Hold(ipc::Component replaced, Done done);
  void Release();

 private:
  void Await(std::function<bool()> condition, Done done);
  void Poll();

  EventLoop& loop_;
  MemberState& member_;
  RequestTable& requests_;
  Timer poll_;
  std::function<bool()> condition_;
  Done done_;
  // Prepare has already waited for the answers to requests up to this id.
  uint64_t last_prepared_ = 0;
};

}  // namespace bulkhead::frontend
