#pragma once

#include <memory>
#include <set>

#include "daemons/frontend/request/methods.h"

namespace bulkhead::frontend {

// grpc.health.v1.Health, which knows one service: "", the whole server.
class HealthService {
 public:
  explicit HealthService(Methods& methods);

  // The server is NOT_SERVING for as long as any such handle lives.
  std::shared_ptr<void> Pause();

 private:
  class Watch;

  void AddPauses(int change);
  bool IsServing() const { return pauses_ == 0 && !backend_.diverged(); }
  void TellWatches();

  const Backend& backend_;
  int pauses_ = 0;
  std::set<Watch*> watches_;
};

}  // namespace bulkhead::frontend
