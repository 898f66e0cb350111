#pragma once

#include <optional>

#include "daemons/raft/member/applier_link.h"
#include "daemons/raft/member/context.h"
#include "daemons/raft/member/hand_over.h"
#include "daemons/raft/member/instances.h"
#include "daemons/raft/member/lane_monitor.h"
#include "daemons/raft/member/log_retention.h"
#include "daemons/raft/member/meter.h"
#include "daemons/raft/member/peers.h"
#include "daemons/raft/member/promotions.h"
#include "daemons/raft/member/proposals.h"
#include "daemons/raft/member/reads.h"
#include "daemons/raft/member/recovery.h"
#include "daemons/raft/member/snapshot_receiver.h"
#include "daemons/raft/member/snapshot_sender.h"
#include "daemons/raft/member/wal_link.h"

namespace bulkhead::raft {

// Between hearing of its removal and stopping, so that the removal's answer reaches its client.
inline constexpr Duration kRetireDelay = std::chrono::seconds(1);

// A member that knows who it is: the core, and the parts that tie it to the other daemons and to
// its peers. Node documents the methods that they share.
class Member : private Outbox {
 public:
  struct Start {
    peerpb::Identity identity;
    Log::Contents contents;
    ipcpb::LogState log_state;
    StoreSummary store;
    uint64_t seed = 0;
  };

  Member(const Config& config, Host& host, Network& network, const Ports& ports, Start start);

  // Must precede each of the other calls.
  void SetTime(TimePoint now) { core_.SetTime(now); }

  void OnAttach(const ipc::Peer& peer, ipc::Port& port);
  void OnDetach(const ipc::Peer& peer);
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message);
  void OnTurnEnd();
  TimePoint NextDeadline() const;
  void Leave();
  void SetDiverged(bool diverged) { diverged_ = diverged; }

  absl::Status OnHello(const peerpb::Hello& hello);
  void OnPeerMessage(MemberId from, const PeerMessage& message);
  void OnStreamClosed(MemberId from, Lane lane);
  void OnLinkChanged(MemberId peer, Lane lane, bool up);
  void Describe(peerpb::Description& description) const;

  const Log& log() const { return log_; }
  const logpb::EtcdMode* etcd_mode() const { return context_.etcd_mode(); }
  bool knows_leader() const { return core_.leader_id() != kNoMember; }
  bool leads() const { return core_.leader_id() == core_.self(); }

 private:
  // The core's outbox.
  void Send(MemberId to, const Message& message) override {
    context_.network.Send(to, AsPeerMessage(message));
  }
  bool HasRoom(MemberId to) const override { return context_.network.HasRoom(to); }

  void OnFrontEndMessage(uint64_t session, const ipc::Message& message);
  void OnApplierMessage(const ipc::Message& message);
  void OnAdmin(const Requester& requester, Term term, std::string_view payload);
  void OnStoreState(const ipc::Message& message);
  void OnRemoved(const RemovalNotice& notice);
  void OnNote(MemberId from, const ApplierNote& note);
  void OnVoteRequest(MemberId from, const VoteRequest& request);

  ipc::Role CurrentRole() const;
  void PublishRole();
  Health CurrentHealth() const;
  // Why no write through this member could succeed, though a read might.
  absl::Status CheckWritable() const;
  // Records that a peer has taken part, so that it can never start afresh under the same id.
  void NoteHasRun(MemberId id);
  // What need not be looked at in every turn.
  void RunPeriodicTasks();
  void WarnOfStalls();
  void WarnOfLag();
  void TrackCommit();

  void CheckStoreCanBeRepaired();
  void PrepareToRetire();
  void Retire();

  peerpb::Identity identity_;
  Log log_;
  Core core_;
  const Context context_;
  WalLink wal_;
  ApplierLink applier_;
  Peers peers_;
  Instances instances_;
  LaneMonitor lanes_;
  Proposals proposals_;
  Reads reads_;
  SnapshotSender snapshot_sender_;
  SnapshotReceiver snapshot_receiver_;
  LogReaders log_readers_;
  LogRetention retention_;
  Promotions promotions_;
  HandOver hand_over_;
  MemberMeter meter_;

  ipc::Role role_{};  // As last sent.
  bool diverged_ = false;
  TimePoint periodic_tasks_due_;
  TimePoint next_stall_warning_;
  std::optional<TimePoint> lag_warning_due_;  // While the applier lags.
  Index commit_seen_{};
  std::optional<TimePoint> commit_stuck_since_;  // While entries wait behind `commit_seen_`.
  std::optional<TimePoint> needs_snapshot_since_;
  std::optional<TimePoint> farewell_ends_;
  TimePoint retire_due_ = TimePoint::max();
};

}  // namespace bulkhead::raft
