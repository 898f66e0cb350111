#pragma once

#include <cstdint>
#include <string>

#include "tests/sim/simulator.h"

namespace bulkhead::sim {

struct RunReport {
  std::string violation;  // Empty if all was well.
  uint64_t trace = 0;
  Tally tally;
};

// Gives a cluster random work and random faults, and then ends the faults. The checker watches
// safety throughout, and at the end every member must serve again. The seed decides everything.
RunReport RunWithFaults(uint64_t seed);

}  // namespace bulkhead::sim
