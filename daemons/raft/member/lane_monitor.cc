#include "daemons/raft/member/lane_monitor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

// The first failure may be that of one connection, which a new one cures without an election.
constexpr int kFailuresToStall = 2;
constexpr int kMarkersPerElectionTimeout = 4;

}  // namespace

LaneMonitor::LaneState* LaneMonitor::Find(MemberId peer) {
  const auto found = lanes_.find(peer);
  return found == lanes_.end() ? nullptr : &found->second;
}

void LaneMonitor::OnLinkChanged(MemberId peer, Lane lane, bool up) {
  if (lane == Lane::kControl) {
    // The peer may come back as release 0.1.0, which confirms no marker and so would stay stalled.
    lanes_.erase(peer);
    context_.core.SetStalled(peer, false);
    if (up) lanes_.try_emplace(peer);
    return;
  }
  LaneState* const state = Find(peer);
  if (state == nullptr) return;
  if (up) {
    if (state->suspect) Mark(peer, *state, /*padded=*/true);
    return;
  }
  // A path may also reset each connection at its first large packet.
  if (!std::exchange(state->redialling, false) && state->answered) OnFailure(peer, *state);
  state->suspect = true;
}

void LaneMonitor::On(MemberId from, const LaneMarker& marker) {
  if (LaneState* const state = Find(from)) state->inbound_stalled_until = {};
  context_.network.Send(from, LaneMarkerArrived{marker.id});
}

void LaneMonitor::On(MemberId from, const LaneQuery& query) {
  context_.network.Send(from, LaneReport{context_.host.BulkBytesReceived(from)});
  LaneState* const state = Find(from);
  if (state == nullptr) return;
  if (query.stalled) {
    state->inbound_stalled_until = context_.now() + context_.config.election_timeout;
  }
  if (query.wants_padding && state->marker == 0) Mark(from, *state, /*padded=*/true);
}

void LaneMonitor::On(MemberId from, const LaneReport& report) {
  LaneState* const state = Find(from);
  if (state == nullptr || state->marker == 0) return;
  state->answered = true;
  // Time in which either process did not run is not held against the lane.
  const Duration elapsed = std::min(context_.now() - std::exchange(state->reported, context_.now()),
                                    2 * context_.config.heartbeat_interval);
  const bool moved = std::exchange(state->received_bytes, report.received) != report.received;
  state->still = moved ? Duration::zero() : state->still + elapsed;
  if (state->still < context_.config.election_timeout) return;
  OnFailure(from, *state);
  if (!peers_.IsLinked(from, Lane::kBulk)) return;
  state->redialling = true;
  context_.network.Redial(from);
}

void LaneMonitor::On(MemberId from, const LaneMarkerArrived& arrived) {
  LaneState* const state = Find(from);
  if (state == nullptr || state->marker == 0 || state->marker != arrived.id) return;
  if (state->failures >= kFailuresToStall) {
    log::Info("entries reach a peer again", {{"member-id", Hex(from)}});
    context_.core.SetStalled(from, false);
  }
  state->marker = 0;
  state->marker_due =
      context_.now() + context_.config.election_timeout / kMarkersPerElectionTimeout;
  state->failures = 0;
  state->answered = state->suspect = false;
}

void LaneMonitor::OnFailure(MemberId peer, LaneState& state) {
  state.still = {};
  state.answered = false;
  state.suspect = true;
  if (state.failures == kFailuresToStall) return;
  if (++state.failures < kFailuresToStall) return;
  log::Warn("entries do not reach a peer, though small messages do: check the path's MTU",
            {{"member-id", Hex(peer)}});
  context_.core.SetStalled(peer, true);
}

void LaneMonitor::Mark(MemberId peer, LaneState& state, bool padded) {
  if (state.marker == 0) {
    state.marker_due = context_.now() + context_.config.heartbeat_interval;
    state.reported = context_.now();
    state.still = {};
    due_ = std::min(due_, state.marker_due);
  }
  state.marker = ++last_marker_;
  state.marked_bytes = context_.network.BulkBytesSent(peer);
  SendMarker(peer, state, padded);
}

void LaneMonitor::SendMarker(MemberId peer, LaneState& state, bool padded) {
  if (!peers_.IsLinked(peer, Lane::kBulk)) return;
  Network& network = context_.network;
  const std::string padding(padded ? kPaddingBytes : 0, '\0');
  const uint64_t before = network.BulkBytesSent(peer);
  network.Send(peer, LaneMarker{state.marker, padding});
  state.marked_bytes += network.BulkBytesSent(peer) - before;  // A marker needs no marker.
}

void LaneMonitor::Advance() {
  const TimePoint now = context_.now();
  const Duration interval = context_.config.heartbeat_interval;
  if (now < due_ && now < looked_ + interval / 2) return;
  looked_ = now;
  due_ = TimePoint::max();
  std::erase_if(lanes_, [&](const auto& each) {
    if (peers_.IsLinked(each.first, Lane::kControl)) return false;
    context_.core.SetStalled(each.first, false);
    return true;
  });
  for (auto& [peer, state] : lanes_) {
    if (now >= state.marker_due && state.marker != 0) {
      state.marker_due = now + interval;
      SendMarker(peer, state, /*padded=*/false);  // Its confirmation may have been lost.
      context_.network.Send(peer, LaneQuery{.stalled = state.failures >= kFailuresToStall});
    } else if (now >= state.marker_due &&
               (!peers_.IsLinked(peer, Lane::kBulk) ||
                context_.network.BulkBytesSent(peer) != state.marked_bytes)) {
      Mark(peer, state, /*padded=*/false);
    }
    if (state.marker != 0) due_ = std::min(due_, state.marker_due);
  }

  const Membership& membership = context_.log.membership();
  const bool any = membership.CountVoters([&](MemberId id) { return IsStalled(id); }) > 0;
  cut_off_ = any && !membership.HasQuorum([&](MemberId id) {
    return id == context_.self() || (lanes_.contains(id) && !IsStalled(id));
  });
  if (any && context_.core.leader() != nullptr) AskForPadding();
}

// A follower sends its leader nothing large unless a client does. To learn whether the fault is at
// its own end, the leader has the other voters try.
void LaneMonitor::AskForPadding() {
  if (context_.now() < padding_request_due_) return;
  padding_request_due_ = context_.now() + context_.config.election_timeout;
  for (const MemberId id : context_.log.membership().voters()) {
    if (!lanes_.contains(id) || IsStalled(id)) continue;
    context_.network.Send(id, LaneQuery{.wants_padding = true});
  }
}

size_t LaneMonitor::CountStalled() const {
  return std::ranges::count_if(context_.log.membership().members(),
                               [this](MemberId peer) { return IsStalled(peer); });
}

bool LaneMonitor::IsStalled(MemberId peer) const {
  const auto found = lanes_.find(peer);
  return found != lanes_.end() && (found->second.failures >= kFailuresToStall ||
                                   context_.now() < found->second.inbound_stalled_until);
}

}  // namespace bulkhead::raft
