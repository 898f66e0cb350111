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

LaneMonitor::Watch* LaneMonitor::Find(Id peer) {
  const auto found = watches_.find(peer);
  return found == watches_.end() ? nullptr : &found->second;
}

void LaneMonitor::OnLinkChanged(Id peer, Lane lane, bool up) {
  if (lane == Lane::kControl) {
    // The peer may come back as another release, which would never clear its name.
    watches_.erase(peer);
    context_.core.SetStalled(peer, false);
    if (up) watches_.try_emplace(peer);
    return;
  }
  Watch* const watch = Find(peer);
  if (watch == nullptr) return;
  if (up) {
    if (watch->suspect) Mark(peer, *watch, /*padded=*/true);
    return;
  }
  // A path may also reset each connection at its first large packet.
  if (!std::exchange(watch->redialling, false) && watch->answered) OnFailure(peer, *watch);
  watch->suspect = true;
}

void LaneMonitor::OnMarker(Id from, const Message& message) {
  if (Watch* const watch = Find(from)) watch->inbound_stalled_until = {};
  context_.network.Send(from, {.kind = Kind::kLaneReport, .id = message.id});
}

void LaneMonitor::OnQuery(Id from, const Message& message) {
  context_.network.Send(
      from, {.kind = Kind::kLaneReport, .index = context_.host.BulkBytesReceived(from)});
  Watch* const watch = Find(from);
  if (watch == nullptr) return;
  if (message.Has(kStalled)) {
    watch->inbound_stalled_until = context_.now() + context_.config.election_timeout;
  }
  if (message.Has(kWantsPadding) && watch->marker == 0) Mark(from, *watch, /*padded=*/true);
}

void LaneMonitor::OnReport(Id from, const Message& message) {
  Watch* const watch = Find(from);
  if (watch == nullptr || watch->marker == 0) return;
  if (message.id == watch->marker) return OnArrived(from, *watch);
  if (message.id != 0) return;
  watch->answered = true;
  // Time in which either process did not run is not held against the lane.
  const Duration elapsed = std::min(context_.now() - std::exchange(watch->reported, context_.now()),
                                    2 * context_.config.heartbeat_interval);
  const bool moved = std::exchange(watch->received_bytes, message.index) != message.index;
  watch->still = moved ? Duration::zero() : watch->still + elapsed;
  if (watch->still < context_.config.election_timeout) return;
  OnFailure(from, *watch);
  if (!peers_.IsLinked(from, Lane::kBulk)) return;
  watch->redialling = true;
  context_.network.Redial(from);
}

void LaneMonitor::OnArrived(Id peer, Watch& watch) {
  if (watch.failures >= kFailuresToStall) {
    log::Info("entries reach a peer again", {{"member-id", log::Hex(peer)}});
    context_.core.SetStalled(peer, false);
  }
  watch.marker = 0;
  watch.marker_due = context_.now() + context_.config.election_timeout / kMarkersPerElectionTimeout;
  watch.failures = 0;
  watch.answered = watch.suspect = false;
}

void LaneMonitor::OnFailure(Id peer, Watch& watch) {
  watch.still = {};
  watch.answered = false;
  watch.suspect = true;
  if (watch.failures == kFailuresToStall) return;
  if (++watch.failures < kFailuresToStall) return;
  log::Warn("entries do not reach a peer, though small messages do: check the path's MTU",
            {{"member-id", log::Hex(peer)}});
  context_.core.SetStalled(peer, true);
}

void LaneMonitor::Mark(Id peer, Watch& watch, bool padded) {
  if (watch.marker == 0) {
    watch.marker_due = context_.now() + context_.config.heartbeat_interval;
    watch.reported = context_.now();
    watch.still = {};
    due_ = std::min(due_, watch.marker_due);
  }
  watch.marker = ++last_marker_;
  watch.marked_bytes = context_.network.BulkBytesSent(peer);
  SendMarker(peer, watch, padded);
}

void LaneMonitor::SendMarker(Id peer, Watch& watch, bool padded) {
  if (!peers_.IsLinked(peer, Lane::kBulk)) return;
  Network& network = context_.network;
  const std::string padding(padded ? kPaddingBytes : 0, '\0');
  const uint64_t before = network.BulkBytesSent(peer);
  network.Send(peer, {.kind = Kind::kLaneMarker, .id = watch.marker, .data = padding});
  watch.marked_bytes += network.BulkBytesSent(peer) - before;  // A marker needs no marker.
}

void LaneMonitor::Advance() {
  const TimePoint now = context_.now();
  const Duration interval = context_.config.heartbeat_interval;
  if (now < due_ && now < looked_ + interval / 2) return;
  looked_ = now;
  due_ = TimePoint::max();
  std::erase_if(watches_, [&](const auto& each) {
    if (peers_.IsLinked(each.first, Lane::kControl)) return false;
    context_.core.SetStalled(each.first, false);
    return true;
  });
  for (auto& [peer, watch] : watches_) {
    if (now >= watch.marker_due && watch.marker != 0) {
      watch.marker_due = now + interval;
      SendMarker(peer, watch, /*padded=*/false);  // Its confirmation may have been lost.
      context_.network.Send(peer, {.kind = Kind::kLaneQuery,
                                   .flags = watch.failures >= kFailuresToStall ? kStalled : 0});
    } else if (now >= watch.marker_due &&
               (!peers_.IsLinked(peer, Lane::kBulk) ||
                context_.network.BulkBytesSent(peer) != watch.marked_bytes)) {
      Mark(peer, watch, /*padded=*/false);
    }
    if (watch.marker != 0) due_ = std::min(due_, watch.marker_due);
  }

  const Roster& roster = context_.log.roster();
  const bool any = roster.CountVoters([&](Id id) { return IsStalled(id); }) > 0;
  cut_off_ = any && !roster.HasQuorum([&](Id id) {
    return id == context_.self() || (watches_.contains(id) && !IsStalled(id));
  });
  if (any && context_.core.leader() != nullptr) AskForPadding();
}

// A follower sends its leader nothing large unless a client does. To learn whether the fault is at
// its own end, the leader has the other voters try.
void LaneMonitor::AskForPadding() {
  if (context_.now() < padding_request_due_) return;
  padding_request_due_ = context_.now() + context_.config.election_timeout;
  for (const Id id : context_.log.roster().voters()) {
    if (!watches_.contains(id) || IsStalled(id)) continue;
    context_.network.Send(id, {.kind = Kind::kLaneQuery, .flags = kWantsPadding});
  }
}

bool LaneMonitor::IsStalled(Id peer) const {
  const auto found = watches_.find(peer);
  return found != watches_.end() && (found->second.failures >= kFailuresToStall ||
                                     context_.now() < found->second.inbound_stalled_until);
}

}  // namespace bulkhead::raft
