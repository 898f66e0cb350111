#pragma once

#include <memory>
#include <set>

#include "daemons/frontend/request/methods.h"

namespace bulkhead::frontend {

// grpc.health.v1.Health, which knows one service: "", the whole server.
class HealthService {
 public:
  HealthService(Methods& methods, const MemberState& member);

  // The server is NOT_SERVING for as long as any such handle lives.
  std::shared_ptr<void> Pause();
  // Sends the current status to the Watch calls that lack it. Call it when diverged() changes.
  void TellWatches();

 private:
  class Watch;

  void AddPauses(int change);
  bool IsServing() const { return pauses_ == 0 && !member_.diverged(); }

  const MemberState& member_;
  int pauses_ = 0;
  std::set<Watch*> watches_;
};

}  // namespace bulkhead::frontend
