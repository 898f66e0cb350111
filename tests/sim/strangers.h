#pragma once

#include <list>

#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/services/health_service.h"
#include "tests/sim/checker.h"

namespace bulkhead::frontend {
class WatchHub;
}

namespace bulkhead::sim {

// Clients of one front end whose rights come and go: nobody, and kGuest by a certificate. They pass
// through the real checks of its services, and each must have had its right when it was served.
class Strangers {
 public:
  // `served` is the last entry that the member has applied since it started.
  Strangers(Simulator& simulator, Checker& checker, frontend::WatchHub& hub, const Index& served);
  ~Strangers();

  // Makes a random call.
  void Visit();
  // Call it in each turn, after the messages.
  void Tend();

 private:
  class Call;

  Simulator& simulator_;
  Checker& checker_;
  const Index& served_;
  frontend::Methods methods_;
  frontend::HealthService health_{methods_};
  std::list<Call> calls_;
};

}  // namespace bulkhead::sim
