#pragma once

#include <cstdint>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/base/time.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::raft {

// The metrics of the connections with one peer.
//
// Round trips are timed on heartbeats and their replies, so that nobody wakes for it. Now and then
// one carries its sender's clock in `session`, and in `sequence` the last such reading from the
// other side, moved on by the time that it was held here.
class PeerMeter {
 public:
  // The result lasts until the next call.
  static PeerMeter& Of(MemberId peer);

  explicit PeerMeter(MemberId peer);

  WireMessage Stamp(WireMessage message, TimePoint now);
  void OnMessage(const WireMessage& message, TimePoint now);
  void OnLinkChanged(MemberId self, bool up) const;

  const metrics::Counter sent_bytes;
  const metrics::Counter send_failures;
  const metrics::Counter received_bytes;
  const metrics::Counter receive_failures;

 private:
  const MemberId peer_;
  const metrics::Histogram round_trips_;
  TimePoint stamp_due_;
  uint64_t their_stamp_ = 0;
  TimePoint their_stamp_arrived_;
};

}  // namespace bulkhead::raft
