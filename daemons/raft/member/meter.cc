#include "daemons/raft/member/meter.h"

#include <string>
#include <utility>

#include "shared/base/log.h"
#include "shared/metrics/metrics.h"
#include "shared/metrics/names.h"

namespace bulkhead::raft {
namespace {

namespace names = metrics::names;
using metrics::Counter;
using metrics::Doubling;
using metrics::Family;
using metrics::Gauge;
using metrics::Histogram;
using metrics::StateGauge;

constexpr Duration kRecent = std::chrono::minutes(10);

const Gauge has_leader("etcd_server_has_leader", "Whether this member knows of a leader.");
const Gauge is_leader(names::kIsLeader, "Whether this member leads.");
const StateGauge is_learner("etcd_server_is_learner", "Whether this member is a learner.");
const Counter leader_changes("etcd_server_leader_changes_seen_total", "New leaders seen.");
const Gauge recent_leaders(names::kRecentLeaders, "New leaders seen in the last ten minutes.");
const StateGauge committed(names::kCommitted, "The index of the last entry committed.");
const StateGauge term("bulkhead_raft_term", "The current term.");
const StateGauge etcd_mode("bulkhead_etcd_mode", "Whether a migration from etcd is unfinished.");
const Gauge disk_wait(names::kDiskWait, "How long Raft has been waiting for a sync of the log.");
const Gauge apply_lag(names::kApplyLag, "How long ago the oldest unapplied entry was committed.");
const Gauge writes_throttled("bulkhead_writes_throttled",
                             "Whether this leader is pacing writes because an applier lagged.");
const Family<StateGauge> server_id("etcd_server_id", "This member's id.", {"server_id"});
const Family<StateGauge> known_peers("etcd_network_known_peers", "The cluster's members.",
                                     {"Local", "Remote"});
const Family<Gauge> follower_match(names::kFollowerMatch,
                                   "On a leader, how far a follower's log is synced.", {"To"});
const Histogram heartbeat_delays("bulkhead_raft_heartbeat_delay_seconds",
                                 "How late a leader's heartbeats left.", Doubling(0.001, 14));
const Counter late_heartbeats("etcd_server_heartbeat_send_failures_total",
                              "Heartbeats that left more than an interval late.");
const Gauge installing("etcd_server_snapshot_apply_in_progress_total",
                       "Whether a leader's snapshot is being installed.");

struct TransferMetrics {
  TransferMetrics(const std::string& prefix, const char* label)
      : successes(prefix + "_success", "Snapshots transferred.", {label}),
        failures(prefix + "_failures", "Transfers of snapshots given up.", {label}),
        in_flight(prefix + "_inflights_total", "Transfers of snapshots under way.", {label}),
        durations(prefix + "_total_duration_seconds", "How long transferring a snapshot took.",
                  {label}, Doubling(0.1, 10)) {}

  Family<Counter> successes;
  Family<Counter> failures;
  Family<Gauge> in_flight;
  Family<Histogram> durations;
};

const TransferMetrics sends("etcd_network_snapshot_send", "To");
const TransferMetrics receipts("etcd_network_snapshot_receive", "From");

}  // namespace

void MemberMeter::Update(const Context& context, const ipc::Role& role, const Wait& disk,
                         Duration lag, bool throttled) {
  if (!metrics::TimingEnabled()) return;  // A simulation has many members, and no reader.
  if (role.leader != 0 && (MemberId{role.leader} != leader_ || Term{role.term} != term_)) {
    leader_ = MemberId{role.leader};
    term_ = Term{role.term};
    leader_changes.Add();
    leaders_seen_at_.push_back(context.now());
  }
  while (!leaders_seen_at_.empty() && context.now() - leaders_seen_at_.front() > kRecent)
    leaders_seen_at_.pop_front();
  recent_leaders.Set(leaders_seen_at_.size());
  const bool leads = context.core.leader() != nullptr;
  has_leader.Set(role.leader != 0);
  is_leader.Set(leads);
  is_learner.Set(role.is_learner);
  etcd_mode.Set(role.etcd_minor != 0);
  committed.Set(Raw(context.log.commit()));
  term.Set(role.term);
  disk_wait.Set(metrics::Seconds(disk.current));
  apply_lag.Set(metrics::Seconds(lag));
  writes_throttled.Set(throttled);
  if (std::exchange(led_, leads) != leads) follower_match.Clear();
  if (context.now() >= peers_due_) UpdatePeers(context);
}

void MemberMeter::UpdatePeers(const Context& context) {
  peers_due_ = context.now() + context.config.heartbeat_interval / 2;
  if (std::exchange(membership_index_, context.log.membership_index()) !=
      context.log.membership_index()) {
    const std::string self = Hex(context.self());
    server_id.With({self}).Set(1);
    known_peers.Clear();
    follower_match.Clear();
    for (const logpb::Member& member : context.log.membership().proto().members()) {
      known_peers.With({self, log::Hex(member.id())}).Set(1);
    }
  }
  if (const Leader* leader = context.core.leader()) {
    for (const auto& [id, progress] : leader->followers()) {
      follower_match.With({Hex(id)}).Set(Raw(progress.match));
    }
  }
}

void MemberMeter::TimeHeartbeats(const Context& context) {
  const Leader* const leader = context.core.leader();
  if (leader == nullptr || leader->followers().empty()) return;
  const Duration delay = context.now() - leader->heartbeat_due();
  if (delay < Duration::zero()) return;
  heartbeat_delays.Observe(delay);
  if (delay > context.config.heartbeat_interval) late_heartbeats.Add();
}

void TransferMeter::Begin(Direction direction, MemberId peer) {
  direction_ = direction;
  peer_ = peer;
  stopwatch_ = {};
  (direction == Direction::kSend ? sends : receipts).in_flight.With({Hex(peer)}).Add(1);
  if (direction == Direction::kReceive) installing.Set(1);
}

void TransferMeter::End(bool succeeded) const {
  const TransferMetrics& transfers = direction_ == Direction::kSend ? sends : receipts;
  const std::string peer = Hex(peer_);
  transfers.in_flight.With({peer}).Add(-1);
  (succeeded ? transfers.successes : transfers.failures).With({peer}).Add();
  if (succeeded) transfers.durations.With({peer}).Observe(stopwatch_.Elapsed());
  if (direction_ == Direction::kReceive) installing.Set(0);
}

}  // namespace bulkhead::raft
