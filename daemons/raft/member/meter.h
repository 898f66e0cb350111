#pragma once

#include <cstdint>
#include <deque>

#include "daemons/raft/core/types.h"
#include "daemons/raft/member/context.h"
#include "shared/base/time.h"
#include "shared/ipc/messages.h"
#include "shared/metrics/slow.h"

// Raft's metrics, apart from those of its connections.
namespace bulkhead::raft {

// Copies a member's state to the gauges.
class MemberMeter {
 public:
  void Update(const Context& context, const ipc::Role& role, const Wait& disk, Duration lag,
              bool throttled);
  // Call it just before the core sends.
  static void TimeHeartbeats(const Context& context);

 private:
  void UpdatePeers(const Context& context);

  MemberId leader_{};  // The last one known.
  Term term_{};
  std::deque<TimePoint> leaders_seen_at_;
  Index membership_index_{UINT64_MAX};
  bool led_ = false;
  TimePoint peers_due_;
};

// One snapshot on its way to or from a peer.
class TransferMeter {
 public:
  enum class Direction : uint8_t { kSend, kReceive };

  void Begin(Direction direction, MemberId peer);
  void End(bool succeeded) const;

 private:
  Direction direction_{};
  MemberId peer_{};
  metrics::Stopwatch stopwatch_;
};

}  // namespace bulkhead::raft
