#include "daemons/raft/member/member.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/raft/member/membership_rules.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::raft {
namespace {

// In election timeouts: how long a member that knows of its own removal tries to make sure that
// another knows too, and how long a store that is too old waits for a snapshot to begin.
constexpr int kFarewellPatience = 30;
constexpr int kRepairPatience = 60;
constexpr Duration kStallWarningInterval = std::chrono::seconds(10);

const metrics::Gauge stalled_peers("bulkhead_stalled_peers",
                                   "Peers with which small messages pass, but entries do not.");

template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <typename... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

Options OptionsFor(const Config& config, MemberId self, uint64_t seed) {
  return {.self = self,
          .heartbeat_interval = config.heartbeat_interval,
          .election_timeout = config.election_timeout,
          .pre_vote = config.pre_vote,
          .eager_start = config.initial_election_tick_advance,
          .commit_delay = config.batch_delay_max,
          .seed = seed};
}

}  // namespace

Member::Member(const Config& config, Host& host, Network& network, const Ports& ports, Start start)
    : identity_(std::move(start.identity)),
      log_(std::move(start.contents)),
      core_(OptionsFor(config, MemberId{identity_.member_id()}, start.seed), host.Now(), log_,
            *this),
      context_{config, host, network, ports, log_, core_, identity_},
      wal_(context_, identity_, start.log_state),
      applier_(context_),
      peers_(context_, identity_),
      instances_(context_, identity_, wal_, peers_),
      lanes_(context_, peers_),
      proposals_(context_, applier_, start.seed),
      reads_(context_, applier_),
      snapshot_sender_(context_, applier_, start.seed),
      snapshot_receiver_(context_, applier_),
      log_readers_(context_, identity_, wal_),
      retention_(context_, applier_, snapshot_sender_, log_readers_),
      promotions_(context_, proposals_),
      hand_over_(context_, applier_) {
  core_.AdoptSnapshot(start.store.applied, start.store.membership);
  // The log's own commit index may lag, and without a quorum nothing else would raise it.
  core_.LearnCommit(start.store.served);
  AppendFirstEntry(identity_, log_);
  if (config.force_new_cluster) {
    ForceNewCluster(identity_, log_);
    identity_.set_removed(false);
    wal_.IdentityChanged();
  }
  applier_.OnStore(start.store);
  log::Info("started Raft", {{"member-id", Hex(core_.self())},
                             {"cluster-id", log::Hex(identity_.cluster_id())},
                             {"term", Raw(log_.term())},
                             {"commit", Raw(log_.commit())},
                             {"last-index", Raw(log_.last())},
                             {"applied", Raw(start.store.applied.index)}});
  if (context_.etcd_mode() != nullptr) {
    log::Warn("the cluster is in etcd mode, which lets members go back to etcd",
              {{"next-step", "bulkheadctl migration status"}});
  }
  if (identity_.removed()) retire_due_ = core_.now();
}

void Member::Leave() {
  wal_.SaveIdentity();
  hand_over_.Leave();
}

// ---- The other daemons ----

void Member::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (peer.component == ipc::Component::kWal || role_.member_id == 0) return;
  role_.commit = Raw(log_.commit());
  port.Send(role_);
}

void Member::OnDetach(const ipc::Peer& peer) {
  if (peer.component == ipc::Component::kWal) wal_.OnDetach();
  if (peer.component == ipc::Component::kApply) {
    applier_.OnDetach();
    snapshot_sender_.OnApplierDetached();
    snapshot_receiver_.OnApplierDetached();
  }
}

void Member::OnMessage(const ipc::Peer& peer, const ipc::Message& message) {
  if (peer.component == ipc::Component::kApi) return OnFrontEndMessage(peer.session, message);
  if (peer.component == ipc::Component::kWal) return wal_.OnMessage(message);
  OnApplierMessage(message);
}

void Member::OnFrontEndMessage(uint64_t session, const ipc::Message& message) {
  const auto requester = [&](uint64_t request) {
    return Requester{core_.self(), session, request};
  };
  switch (message.type) {
    case ipc::Type::kPropose: {
      const auto [request, term] = message.As<ipc::Propose>();
      if (applier_.overloaded())
        return context_.Refuse(requester(request), errors::kTooManyRequests);
      return proposals_.Propose(requester(request), Term{term}, EntryKind::kNormal,
                                message.payload);
    }
    case ipc::Type::kLinearRead: {
      const auto [request, urgent] = message.As<ipc::LinearRead>();
      if (const absl::Status status = urgent != 0 ? CheckWritable() : absl::OkStatus();
          !status.ok()) {
        return context_.Refuse(requester(request), status);
      }
      return reads_.LinearRead(requester(request), urgent != 0, message.payload);
    }
    case ipc::Type::kLeaderCall:
      return reads_.LeaderCall(requester(message.As<ipc::LeaderCall>().request), message.payload);
    case ipc::Type::kAdmin: {
      const auto [request, term] = message.As<ipc::Admin>();
      return OnAdmin(requester(request), Term{term}, message.payload);
    }
    default:
      return;
  }
}

void Member::OnAdmin(const Requester& requester, Term term, std::string_view payload) {
  ipcpb::Admin admin;
  if (!ParseMessage(payload, admin) || admin.kind_case() == ipcpb::Admin::KIND_NOT_SET) {
    return context_.Refuse(requester, absl::InvalidArgumentError("unknown request to Raft"));
  }
  if (admin.kind_case() == ipcpb::Admin::kMoveLeaderTo) {
    return hand_over_.MoveLeader(requester, MemberId{admin.move_leader_to()});
  }
  if (admin.kind_case() == ipcpb::Admin::kReadLog)
    return log_readers_.Read(requester, admin.read_log());
  if (context_.config.strict_reconfig_check) {
    const MemberId target{admin.change_membership().member().id()};
    const absl::Status status = CheckQuorumSurvives(
        log_.membership(), admin.change_membership(),
        [&](MemberId id) { return peers_.IsConnected(id); },
        target == context_.self() || peers_.IsCalling(target));
    if (!status.ok()) return context_.Refuse(requester, status);
  }
  proposals_.Propose(requester, term, EntryKind::kMembership, payload);
}

void Member::OnApplierMessage(const ipc::Message& message) {
  switch (message.type) {
    case ipc::Type::kApplyProgress:
      return applier_.OnProgress(message.As<ipc::ApplyProgress>());
    case ipc::Type::kWatched:
      return core_.SetWatched(message.As<ipc::Watched>().watched != 0);
    case ipc::Type::kStoreState:
      return OnStoreState(message);
    case ipc::Type::kPropose:
      return proposals_.Propose({.member = core_.self()}, Term{message.As<ipc::Propose>().term},
                                EntryKind::kNormal, message.payload);
    case ipc::Type::kRoutedResult:
      return reads_.OnRoutedResult(message.As<ipc::RoutedResult>(), message.payload);
    case ipc::Type::kNote:
      return context_.network.Send(MemberId{message.As<ipc::Note>().member},
                                   ApplierNote{message.payload});
    case ipc::Type::kSnapshotOpened:
      return snapshot_sender_.OnOpened(message.As<ipc::SnapshotOpened>());
    case ipc::Type::kSnapshotChunk:
      return snapshot_sender_.OnChunk(message.As<ipc::SnapshotChunk>(), message.payload);
    case ipc::Type::kInstallProgress:
      return snapshot_receiver_.OnProgress(message.As<ipc::InstallProgress>());
    default:
      return;
  }
}

void Member::OnStoreState(const ipc::Message& message) {
  const absl::StatusOr<StoreSummary> store = StoreSummary::Parse(message);
  if (!store.ok()) return context_.host.Fail(store.status());
  core_.AdoptSnapshot(store->applied, store->membership);
  applier_.OnStore(*store);
  snapshot_receiver_.OnInstalled(message.As<ipc::StoreState>().transfer);
}

// ---- Peers ----

absl::Status Member::OnHello(const peerpb::Hello& hello) {
  RETURN_IF_ERROR(peers_.Check(hello));
  RETURN_IF_ERROR(instances_.Admit(hello));
  peers_.OnCaller(hello);
  return absl::OkStatus();
}

void Member::OnPeerMessage(MemberId from, const PeerMessage& message) {
  if (log_.membership().WasRemoved(from)) return peers_.ScheduleRemovalNotice(from);
  if (instances_.IsDisputed(from) || !instances_.failure().ok()) return;
  if (instances_.IsUnrecorded(from) && !std::holds_alternative<InstanceRecords>(message)) return;
  const MemberId self = core_.self();
  std::visit(
      Overloaded{
          [](const UnknownMessage& /*unknown*/) {},
          [&](const InstanceRecords& records) { instances_.On(from, records); },
          [&](const ForwardedProposal& proposal) { proposals_.On(from, proposal); },
          [&](const ForwardedCall& call) {
            reads_.LeaderCall({from, call.session, call.request}, call.query);
          },
          [&](const ForwardedResult& result) {
            context_.Answer({self, result.session, result.request}, result.code, result.payload);
          },
          [&](const SnapshotBegin& begin) { snapshot_receiver_.On(from, begin); },
          [&](const SnapshotChunk& chunk) { snapshot_receiver_.On(from, chunk); },
          [&](const SnapshotResponse& response) { snapshot_sender_.On(from, response); },
          [&](const ApplierNote& note) { OnNote(from, note); },
          [&](const RemovalNotice& notice) { OnRemoved(notice); },
          [&](const LaneMarker& marker) { lanes_.On(from, marker); },
          [&](const LaneMarkerArrived& arrived) { lanes_.On(from, arrived); },
          [&](const LaneQuery& query) { lanes_.On(from, query); },
          [&](const LaneReport& report) { lanes_.On(from, report); },
          [&](const PreVoteRequest& request) {
            if (instances_.MayVote(from, request.last_entry)) core_.Step(from, request);
          },
          [&](const VoteRequest& request) { OnVoteRequest(from, request); },
          [&](const VoteResponse& response) {
            NoteHasRun(from);
            core_.Step(from, response);
          },
          [&](const auto& other) { core_.Step(from, other); }},
      message);
}

void Member::OnVoteRequest(MemberId from, const VoteRequest& request) {
  if (!instances_.MayVote(from, request.last_entry)) return;
  NoteHasRun(from);
  core_.Step(from, request);
}

void Member::OnNote(MemberId from, const ApplierNote& note) {
  ipc::Port* const applier = context_.ports.applier;
  if (applier != nullptr && applier->HasRoom()) applier->Send(ipc::Note{Raw(from)}, {note.note});
}

void Member::OnRemoved(const RemovalNotice& notice) {
  core_.LearnCommit(notice.membership);  // So that the applier answers the removal.
  PrepareToRetire();
}

void Member::PrepareToRetire() {
  if (identity_.removed()) return;
  identity_.set_removed(true);
  wal_.IdentityChanged();
  retire_due_ = core_.now() + kRetireDelay;
}

void Member::OnStreamClosed(MemberId from, Lane lane) {
  if (lane != Lane::kControl) return;
  peers_.OnCallerGone(from);
  core_.OnPeerLost(from);
}

void Member::OnLinkChanged(MemberId peer, Lane lane, bool up) {
  peers_.OnLinkChanged(peer, lane, up);
  if (up) instances_.OnLinkUp(peer, lane);
  lanes_.OnLinkChanged(peer, lane, up);
  if (up) {
    core_.OnLinkUp(peer);
  } else if (lane == Lane::kBulk) {
    snapshot_sender_.OnLinkDown(peer);
  }
}

void Member::Describe(peerpb::Description& description) const {
  description.set_cluster_id(identity_.cluster_id());
  *description.mutable_membership() = peers_.known_membership();
  description.set_membership_index(Raw(log_.membership_index()));
  *description.mutable_has_run_ids() = identity_.has_run_ids();
  *description.mutable_instances() = identity_.instances();
}

void Member::NoteHasRun(MemberId id) {
  // Without its instance id, a new member would be taken for one that ran before and was emptied.
  if (!peers_.IsCalling(id) || instances_.IsUnrecorded(id)) return;
  const auto& ids = identity_.has_run_ids();
  if (log_.membership().Find(id) == nullptr ||
      std::find(ids.begin(), ids.end(), Raw(id)) != ids.end())
    return;
  identity_.add_has_run_ids(Raw(id));
  wal_.IdentityChanged();
}

// ---- A turn ----

void Member::OnTurnEnd() {
  if (!core_.failure().ok()) return context_.host.Fail(core_.failure());
  if (!instances_.failure().ok()) return context_.host.Fail(instances_.failure());
  if (core_.now() >= retire_due_) return Retire();

  lanes_.Advance();
  core_.SetHealth(CurrentHealth());
  core_.Advance();
  hand_over_.Advance(wal_.wait());
  proposals_.Advance();
  reads_.ProbeSilentApplier();
  snapshot_receiver_.Advance();
  if (core_.now() >= periodic_tasks_due_) RunPeriodicTasks();

  PublishRole();
  peers_.Send();
  MemberMeter::TimeHeartbeats(context_);
  core_.Send();
  snapshot_sender_.Send();
  applier_.Advance();
  reads_.SendWithEntries();
  log_readers_.Send();
  wal_.Send();
  meter_.Update(context_, role_, wal_.wait(), applier_.lag(), proposals_.throttled());
  retention_.EvictSent();
}

// The timeouts of the parts not named here need be no finer than a heartbeat or an election.
TimePoint Member::NextDeadline() const {
  return std::min({core_.NextDeadline(), hand_over_.NextDeadline(), proposals_.NextDeadline(),
                   lanes_.NextDeadline(), applier_.NextDeadline(), retire_due_});
}

ipc::Role Member::CurrentRole() const {
  bool is_learner = false;
  uint64_t voters = 0;
  for (const logpb::Member& member : peers_.known_membership().members()) {
    if (member.id() == Raw(core_.self())) is_learner = member.is_learner();
    if (!member.is_learner()) ++voters;
  }
  return {.cluster_id = identity_.cluster_id(),
          .member_id = Raw(core_.self()),
          .term = Raw(core_.term()),
          .leader = Raw(core_.leader_id()),
          .is_learner = is_learner,
          .commit = Raw(log_.commit()),
          .voters = voters,
          .etcd_minor = context_.etcd_mode() != nullptr ? context_.etcd_mode()->minor() : 0};
}

void Member::PublishRole() {
  const ipc::Role role = CurrentRole();
  if (role.member_id == role_.member_id && role.term == role_.term && role.leader == role_.leader &&
      role.is_learner == role_.is_learner && role.voters == role_.voters &&
      role.etcd_minor == role_.etcd_minor) {
    return;
  }
  role_ = role;
  if (context_.ports.applier != nullptr) context_.ports.applier->Send(role_);
  for (const auto& [session, port] : context_.ports.front_ends) port->Send(role_);
}

Health Member::CurrentHealth() const {
  const Duration timeout = context_.config.disk_stall_timeout;
  return {.slow = wal_.wait().Slow(timeout) || applier_.wait().Slow(timeout),
          .leaving = hand_over_.leaving(),
          .needs_snapshot = applier_.needs_snapshot(),
          .diverged = diverged_,
          .cut_off = lanes_.cut_off(),
          .lagging = applier_.lagging(),
          .applied = applier_.needs_snapshot() ? Index{0} : applier_.applied()};
}

absl::Status Member::CheckWritable() const {
  if (lanes_.IsStalled(core_.leader_id())) {
    return absl::UnavailableError(
        "bulkhead: the connection with the leader passes only small messages");
  }
  if (commit_stuck_since_ && commit_seen_ == log_.commit() &&
      core_.now() - *commit_stuck_since_ >= context_.config.RequestTimeout()) {
    return absl::UnavailableError("bulkhead: writes are not being committed");
  }
  return absl::OkStatus();
}

void Member::RunPeriodicTasks() {
  periodic_tasks_due_ = core_.now() + context_.config.heartbeat_interval / 2;
  WarnOfStalls();
  stalled_peers.Set(lanes_.CountStalled());
  WarnOfLag();
  TrackCommit();
  retention_.TruncatePrefix();
  if (SaveSizes(log_.sizes(), identity_)) wal_.IdentityChanged();
  instances_.Maintain();
  promotions_.Advance();
  CheckStoreCanBeRepaired();
  // Once there has been a leader, whoever is connected may have acknowledged entries.
  for (const MemberId id : log_.membership().members()) {
    if (log_.last() > Index{1}) NoteHasRun(id);
  }
  // A notice can be lost, and a removed member that is no voter in its own eyes never speaks again.
  for (const uint64_t id : log_.membership().proto().removed_ids()) {
    peers_.ScheduleRemovalNotice(MemberId{id});
  }
  if (log_.membership().WasRemoved(core_.self())) {
    if (!farewell_ends_) {
      farewell_ends_ = core_.now() + kFarewellPatience * context_.config.election_timeout;
    }
    if (core_.now() >= *farewell_ends_) PrepareToRetire();
  }
}

void Member::WarnOfStalls() {
  if (core_.now() < next_stall_warning_) return;
  for (const auto& [name, wait] :
       {std::pair("disk", wal_.wait()), std::pair("applier", applier_.wait())}) {
    if (!wait.Stalled(context_.config.disk_stall_timeout)) continue;
    log::Warn("this member is stalled",
              {{"stalled", name}, {"waited-ms", wait.current / std::chrono::milliseconds(1)}});
    next_stall_warning_ = core_.now() + kStallWarningInterval;
  }
}

void Member::WarnOfLag() {
  if (!applier_.lagging()) return lag_warning_due_.reset();
  if (!lag_warning_due_) {
    lag_warning_due_ = core_.now() + kLagPatience * context_.config.disk_stall_timeout;
  }
  if (core_.now() < *lag_warning_due_ || core_.now() < next_stall_warning_) return;
  log::Warn("this member's applier lags behind the log",
            {{"lag-ms", applier_.lag() / std::chrono::milliseconds(1)},
             {"unapplied-entries", log_.commit() - applier_.applied()}});
  lag_warning_due_ = core_.now() + kStallWarningInterval;
}

void Member::TrackCommit() {
  if (std::exchange(commit_seen_, log_.commit()) != log_.commit() || log_.commit() == log_.last()) {
    commit_stuck_since_.reset();
  } else if (!commit_stuck_since_) {
    commit_stuck_since_ = core_.now();
  }
}

void Member::CheckStoreCanBeRepaired() {
  if (!applier_.needs_snapshot() || snapshot_receiver_.busy()) return needs_snapshot_since_.reset();
  if (!needs_snapshot_since_) {
    needs_snapshot_since_ = core_.now();
    log::Warn("the store is older than the log, and waits for a snapshot from a leader",
              {{"applied", Raw(applier_.sent())}, {"first-index", Raw(log_.snapshot_index() + 1)}});
    if (context_.etcd_mode() != nullptr) {
      log::Warn(
          "an etcd leader sends none",
          {{"remedy", "use `move-leader` to choose a Bulkhead member, or replace this member"}});
    }
  }
  if (log_.membership().IsOnlyVoter(core_.self()) ||
      core_.now() - *needs_snapshot_since_ > kRepairPatience * context_.config.election_timeout) {
    context_.host.Fail(absl::DataLossError(absl::StrCat(
        "the store in ", context_.config.store_dir, " ends at entry ", applier_.sent(),
        " but the log begins at ", log_.snapshot_index() + 1,
        ", and no leader can send a snapshot: ",
        context_.etcd_mode() != nullptr ? "start it while a Bulkhead member leads, or replace it"
                                        : "restore this member from a backup")));
  }
}

void Member::Retire() {
  context_.host.Retire(absl::FailedPreconditionError(absl::StrCat(
      "member ", Hex(core_.self()), " has been permanently removed from the cluster")));
}

}  // namespace bulkhead::raft
