#include "daemons/raft/transport/peer_meter.h"

#include <map>
#include <string>
#include <utility>

#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

using metrics::Counter;
using metrics::Family;

constexpr size_t kPeersMax = 256;
// Reads make heartbeats by the thousand, of which a few are enough.
constexpr Duration kStampInterval = std::chrono::milliseconds(50);
// Past this the clocks' drift would show, or the stamp is from before a reboot.
constexpr Duration kStampAgeMax = std::chrono::seconds(30);

const Family<Counter> all_sent("etcd_network_peer_sent_bytes_total", "Bytes sent to a peer.",
                               {"To"});
const Family<Counter> all_send_failures("etcd_network_peer_sent_failures_total",
                                        "Messages dropped for a peer that is down or far behind.",
                                        {"To"});
const Family<Counter> all_received("etcd_network_peer_received_bytes_total",
                                   "Bytes received from a peer.", {"From"});
const Family<Counter> all_receive_failures("etcd_network_peer_received_failures_total",
                                           "Messages from a peer that could not be read.",
                                           {"From"});
const Family<metrics::Histogram> all_round_trips("etcd_network_peer_round_trip_time_seconds",
                                                 "Round trips between a leader and a follower.",
                                                 {"To"}, metrics::Doubling(0.0001, 16));
const Family<metrics::Gauge> active("etcd_network_active_peers", "Whether a peer is connected.",
                                    {"Local", "Remote"});
const Family<Counter> disconnections("etcd_network_disconnected_peers_total",
                                     "Times that the connection to a peer was lost.",
                                     {"Local", "Remote"});

bool IsHeartbeat(const WireMessage& message) {
  return message.kind == Kind::kHeartbeat || message.kind == Kind::kHeartbeatResponse;
}

uint64_t Nanos(Duration duration) { return duration.count(); }

}  // namespace

PeerMeter& PeerMeter::Of(MemberId peer) {
  static std::map<MemberId, PeerMeter> meters;
  if (meters.size() > kPeersMax) meters.clear();
  return meters.try_emplace(peer, peer).first->second;
}

PeerMeter::PeerMeter(MemberId peer)
    : sent_bytes(all_sent.With({Hex(peer)})),
      send_failures(all_send_failures.With({Hex(peer)})),
      received_bytes(all_received.With({Hex(peer)})),
      receive_failures(all_receive_failures.With({Hex(peer)})),
      peer_(peer),
      round_trips_(all_round_trips.With({Hex(peer)})) {}

WireMessage PeerMeter::Stamp(WireMessage message, TimePoint now) {
  if (!IsHeartbeat(message) || now < stamp_due_) return message;
  stamp_due_ = now + kStampInterval;
  message.session = Nanos(now.time_since_epoch());
  const Duration held = now - their_stamp_arrived_;
  const uint64_t theirs = std::exchange(their_stamp_, 0);
  if (theirs != 0 && held < kStampAgeMax) message.sequence = theirs + Nanos(held);
  return message;
}

void PeerMeter::OnMessage(const WireMessage& message, TimePoint now) {
  if (!IsHeartbeat(message) || message.session == 0) return;
  their_stamp_ = message.session;
  their_stamp_arrived_ = now;
  const uint64_t round_trip = Nanos(now.time_since_epoch()) - message.sequence;
  if (message.sequence != 0 && round_trip < Nanos(kStampAgeMax)) {
    round_trips_.Observe(Duration(round_trip));
  }
}

void PeerMeter::OnLinkChanged(MemberId self, bool up) const {
  const std::string local = Hex(self);
  const std::string remote = Hex(peer_);
  active.With({local, remote}).Set(up);
  disconnections.With({local, remote}).Add(up ? 0 : 1);
}

}  // namespace bulkhead::raft
