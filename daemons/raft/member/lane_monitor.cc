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

LaneMonitor::LaneState* LaneMonitor::Find(Id peer) {
  const auto found = lanes_.find(peer);
  return found == lanes_.end() ? nullptr : &found->second;
}

void LaneMonitor::OnLinkChanged(Id peer, Lane lane, bool up) {
  if (lane == Lane::kControl) {
    // The peer may come back as another release, which would never clear its name.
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

void LaneMonitor::OnMarker(Id from, const Message& message) {
  if (LaneState* const state = Find(from)) state->inbound_stalled_until = {};
  context_.network.Send(from, {.kind = Kind::kLaneReport, .id = message.id});
}

void LaneMonitor::OnQuery(Id from, const Message& message) {
  context_.network.Send(
      from, {.kind = Kind::kLaneReport, .index = context_.host.BulkBytesReceived(from)});
  LaneState* const state = Find(from);
  if (state == nullptr) return;
  if (message.Has(kStalled)) {
    state->inbound_stalled_until = context_.now() + context_.config.election_timeout;
  }
  if (message.Has(kWantsPadding) && state->marker == 0) Mark(from, *state, /*padded=*/true);
}

void LaneMonitor::OnReport(Id from, const Message& message) {
  LaneState* const state = Find(from);
  if (state == nullptr || state->marker == 0) return;
  if (message.id == state->marker) return OnArrived(from, *state);
  if (message.id != 0) return;
  state->answered = true;
  // Time in which either process did not run is not held against the lane.
  const Duration elapsed = std::min(context_.now() - std::exchange(state->reported, context_.now()),
                                    2 * context_.config.heartbeat_interval);
  const bool moved = std::exchange(state->received_bytes, message.index) != message.index;
  state->still = moved ? Duration::zero() : state->still + elapsed;
  if (state->still < context_.config.election_timeout) return;
  OnFailure(from, *state);
  if (!peers_.IsLinked(from, Lane::kBulk)) return;
  state->redialling = true;
  context_.network.Redial(from);
}

void LaneMonitor::OnArrived(Id peer, LaneState& state) {
  if (state.failures >= kFailuresToStall) {
    log::Info("entries reach a peer again", {{"member-id", log::Hex(peer)}});
    context_.core.SetStalled(peer, false);
  }
  state.marker = 0;
  state.marker_due = context_.now() + context_.config.election_timeout / kMarkersPerElectionTimeout;
  state.failures = 0;
  state.answered = state.suspect = false;
}

void LaneMonitor::OnFailure(Id peer, LaneState& state) {
  state.still = {};
  state.answered = false;
  state.suspect = true;
  if (state.failures == kFailuresToStall) return;
  if (++state.failures < kFailuresToStall) return;
  log::Warn("entries do not reach a peer, though small messages do: check the path's MTU",
            {{"member-id", log::Hex(peer)}});
  context_.core.SetStalled(peer, true);
}

void LaneMonitor::Mark(Id peer, LaneState& state, bool padded) {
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

void LaneMonitor::SendMarker(Id peer, LaneState& state, bool padded) {
  if (!peers_.IsLinked(peer, Lane::kBulk)) return;
  Network& network = context_.network;
  const std::string padding(padded ? kPaddingBytes : 0, '\0');
  const uint64_t before = network.BulkBytesSent(peer);
  network.Send(peer, {.kind = Kind::kLaneMarker, .id = state.marker, .data = padding});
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
      context_.network.Send(peer, {.kind = Kind::kLaneQuery,
                                   .flags = state.failures >= kFailuresToStall ? kStalled : 0});
    } else if (now >= state.marker_due &&
               (!peers_.IsLinked(peer, Lane::kBulk) ||
                context_.network.BulkBytesSent(peer) != state.marked_bytes)) {
      Mark(peer, state, /*padded=*/false);
    }
    if (state.marker != 0) due_ = std::min(due_, state.marker_due);
  }

  const Membership& membership = context_.log.membership();
  const bool any = membership.CountVoters([&](Id id) { return IsStalled(id); }) > 0;
  cut_off_ = any && !membership.HasQuorum([&](Id id) {
    return id == context_.self() || (lanes_.contains(id) && !IsStalled(id));
  });
  if (any && context_.core.leader() != nullptr) AskForPadding();
}

// A follower sends its leader nothing large unless a client does. To learn whether the fault is at
// its own end, the leader has the other voters try.
void LaneMonitor::AskForPadding() {
  if (context_.now() < padding_request_due_) return;
  padding_request_due_ = context_.now() + context_.config.election_timeout;
  for (const Id id : context_.log.membership().voters()) {
    if (!lanes_.contains(id) || IsStalled(id)) continue;
    context_.network.Send(id, {.kind = Kind::kLaneQuery, .flags = kWantsPadding});
  }
}

bool LaneMonitor::IsStalled(Id peer) const {
  const auto found = lanes_.find(peer);
  return found != lanes_.end() && (found->second.failures >= kFailuresToStall ||
                                   context_.now() < found->second.inbound_stalled_until);
}

}  // namespace bulkhead::raft
