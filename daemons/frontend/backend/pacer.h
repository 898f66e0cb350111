#pragma once

#include <cstddef>
#include <cstdint>

#include "shared/base/time.h"

namespace bulkhead::frontend {

// Decides how long a front end lets requests gather between its turns, and the leader between
// its batches.
//
// Every batch wakes Raft, the peers, the WAL writers and the applier, which costs more than the
// requests in it. But waiting slows a client that sends its next request only once it is answered.
// By Little's law, such a client's round trip takes (callers / request rate). The delay is
// 1/kDelaysPerRound of that, and is zero unless it would gather kRequestsPerDelayMin requests. Both
// figures are measured over the previous epoch.
class Pacer {
 public:
  static constexpr Duration kEpoch = std::chrono::milliseconds(50);
  static constexpr int64_t kDelaysPerRound = 12;
  static constexpr int64_t kRequestsPerDelayMin = 4;

  // The most requests that a connection has had open at once during `epoch`.
  struct Connection {
    TimePoint epoch;
    size_t open_max = 0;
  };

  explicit Pacer(Duration delay_max) : delay_max_(delay_max) {}

  // `open` is how many requests the connection now has, counting this one.
  void OnRequest(Connection& connection, size_t open, TimePoint now);
  // Zero means no delay.
  Duration DelayAt(TimePoint now);

 private:
  void Advance(TimePoint now);

  const Duration delay_max_;
  TimePoint epoch_;
  int64_t requests_ = 0;
  int64_t callers_ = 0;  // The most that each connection had open at once, summed.
  Duration delay_{};     // From the last whole epoch.
};

}  // namespace bulkhead::frontend
