#pragma once

#include <functional>

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"

namespace bulkhead::frontend {

// A front end's part in the planned replacement of Raft or the applier. What is safe to repeat is
// repeated anyway. The rest must not be under way at the switch: writes, and answers half sent.
class UpgradeHold {
 public:
  using Done = std::function<void()>;

  UpgradeHold(EventLoop& loop, MemberState& member, RequestTable& requests)
      : loop_(loop), member_(member), requests_(requests), poll_(loop, [this] { Poll(); }) {}

  // Waits for the long answers that the applier has begun. Holds nothing.
  void Prepare(ipc::Component replaced, Done done);
  // Holds new requests, and waits for those under way.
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
  uint64_t last_prepared_ = 0;  // Answers to requests up to this one have had their time.
};

}  // namespace bulkhead::frontend
