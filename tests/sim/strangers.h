#pragma once

#include <list>

#include "daemons/frontend/core.h"
#include "tests/sim/checker.h"

namespace bulkhead::sim {

// Clients of one front end whose rights come and go: nobody, and kGuest by a certificate. They pass
// through the real checks of its services, and each must have had its right when it was served.
class Strangers {
 public:
  // `served` is the last entry that the member has applied since it started.
  Strangers(Simulator& simulator, Checker& checker, frontend::Core& core, const Index& served);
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
  const frontend::MemberState& member_;
  frontend::Methods& methods_;
  std::list<Call> calls_;
};

}  // namespace bulkhead::sim
