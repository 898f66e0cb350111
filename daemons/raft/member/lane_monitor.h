#pragma once

#include <map>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/peers.h"

namespace bulkhead::raft {

// More than any packet holds, jumbo frames included.
inline constexpr size_t kPaddingBytes = 16 << 10;

// Finds bulk lanes that have stalled while the control lane works, as a wrong MTU makes them.
//
// Traffic on a bulk lane is followed by a marker, which the peer confirms. While a marker is late,
// the peer is asked how many bytes it has received, so a slow lane is told from a stalled one, and
// neither depends on a disk. A lane on which nothing arrives for an election timeout is dialled
// again. A new connection passes small messages anyway, so it must first carry some padding. If
// that fails too, the lane counts as stalled until padding gets through.
//
// A peer that does not answer, because it is down or of release 0.1.0, is never judged.
class LaneMonitor {
 public:
  LaneMonitor(const Context& context, const Peers& peers) : context_(context), peers_(peers) {}

  void OnLinkChanged(MemberId peer, Lane lane, bool up);
  void On(MemberId from, const LaneMarker& marker);
  void On(MemberId from, const LaneMarkerArrived& arrived);
  void On(MemberId from, const LaneQuery& query);
  void On(MemberId from, const LaneReport& report);

  void Advance();
  TimePoint NextDeadline() const { return due_; }

  // Whether the bulk lane to or from this peer is stalled.
  bool IsStalled(MemberId peer) const;
  // How many peers that is true of.
  size_t CountStalled() const;
  // Whether stalled lanes leave this member without a quorum to exchange entries with.
  bool cut_off() const { return cut_off_; }

 private:
  // The bulk lanes to and from a peer whose control lane is up.
  struct LaneState {
    uint64_t marker = 0;        // The one that is awaited, or 0.
    uint64_t marked_bytes = 0;  // Network::BulkBytesSent, as far as markers cover it.
    TimePoint marker_due;
    uint64_t received_bytes = 0;  // As the peer last reported.
    TimePoint reported;
    Duration still{};       // For how long the reports have shown no movement.
    bool answered = false;  // Since the marker or the last failure.
    bool suspect = false;   // The next connection must carry padding.
    bool redialling = false;
    int failures = 0;  // In a row.
    TimePoint inbound_stalled_until;
  };

  LaneState* Find(MemberId peer);
  void Mark(MemberId peer, LaneState& state, bool padded);
  void SendMarker(MemberId peer, LaneState& state, bool padded);

  void OnFailure(MemberId peer, LaneState& state);
  void AskForPadding();

  const Context& context_;
  const Peers& peers_;
  std::map<MemberId, LaneState> lanes_;
  uint64_t last_marker_ = 0;
  TimePoint looked_;
  TimePoint due_ = TimePoint::max();
  TimePoint padding_request_due_;
  bool cut_off_ = false;
};

}  // namespace bulkhead::raft
