#pragma once

#include <cstdint>

#include "daemons/raft/core/message.h"
#include "shared/base/time.h"
#include "shared/ipc/messages.h"
#include "shared/metrics/slow.h"

// Raft's metrics, apart from those of its connections.
namespace bulkhead::raft {

struct Context;
struct Wait;

// Copies a member's state to the gauges.
class MemberMeter {
 public:
  void Update(const Context& context, const ipc::Role& role, const Wait& disk);

 private:
  void UpdatePeers(const Context& context);

  Id leader_ = 0;  // The last one known.
  Term term_ = 0;
  Index membership_index_ = UINT64_MAX;
  bool led_ = false;
  TimePoint peers_due_;
};

// A leader's heartbeats leave this much after they were due.
void CountHeartbeat(Duration delay, Duration interval);

// One snapshot on its way to or from a peer.
class TransferMeter {
 public:
  enum class Direction : uint8_t { kSend, kReceive };

  void Begin(Direction direction, Id peer);
  void End(bool succeeded) const;

 private:
  Direction direction_{};
  Id peer_ = 0;
  metrics::Stopwatch stopwatch_;
};

}  // namespace bulkhead::raft
