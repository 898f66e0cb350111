#include "daemons/raft/member/member.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/raft/member/membership_rules.h"
#include "shared/api/errors.h"
#include "shared/base/log.h"
#include "shared/base/status.h"

namespace bulkhead::raft {
namespace {

// In election timeouts: how long a member that knows of its own removal tries to make sure that
// another knows too, and how long a store that is too old waits for a snapshot to begin.
constexpr int kFarewellPatience = 30;
constexpr int kRepairPatience = 60;
constexpr Duration kStallWarningInterval = std::chrono::seconds(10);

Options OptionsFor(const Config& config, Id self, uint64_t seed) {
  return {.self = self,
          .heartbeat_interval = config.heartbeat_interval,
          .election_timeout = config.election_timeout,
          .pre_vote = config.pre_vote,
          .eager_start = config.initial_election_tick_advance,
          .seed = seed};
}

}  // namespace

Member::Member(const Config& config, Host& host, Network& network, const Ports& ports, Start start)
    : identity_(std::move(start.identity)),
      log_(std::move(start.contents)),
      core_(OptionsFor(config, identity_.member_id(), start.seed), host.Now(), log_, network),
      context_{config, host, network, ports, log_, core_},
      wal_(context_, identity_, start.log_state),
      applier_(context_),
      peers_(context_, identity_),
      instances_(context_, identity_, wal_, peers_),
      lanes_(context_, peers_),
      proposals_(context_, start.seed),
      reads_(context_, applier_),
      snapshot_sender_(context_, applier_, start.seed),
      snapshot_receiver_(context_, applier_),
      hand_over_(context_) {
  core_.AdoptStore(start.store.index, start.store.term, start.store.membership);
  // The log's own commit index may lag, and without a quorum nothing else would raise it.
  core_.LearnCommit(start.store.served_index, start.store.served_term);
  AppendFirstEntry(identity_, log_);
  if (config.force_new_cluster) {
    ForceNewCluster(identity_, log_);
    identity_.set_removed(false);
    wal_.IdentityChanged();
  }
  applier_.OnStore(start.store);
  log::Info("started Raft", {{"member-id", log::Hex(core_.self())},
                             {"cluster-id", log::Hex(identity_.cluster_id())},
                             {"term", log_.term()},
                             {"commit", log_.commit()},
                             {"last-index", log_.last()},
                             {"applied", start.store.index}});
  if (identity_.removed()) retire_due_ = core_.now();
}

void Member::Leave() {
  wal_.SaveIdentity();
  hand_over_.Leave();
}

// ---- The other daemons ----

void Member::OnAttach(const ipc::Peer& peer, ipc::Port& port) {
  if (peer.component == ipc::Component::kWal || role_.member_id == 0) return;
  role_.commit = log_.commit();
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
      const auto [request, term, patience_us] = message.As<ipc::Propose>();
      if (applier_.overloaded())
        return context_.Refuse(requester(request), errors::kTooManyRequests);
      return proposals_.Propose(requester(request), term, EntryKind::kNormal, message.payload,
                                patience_us);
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
      return OnAdmin(requester(request), term, message.payload);
    }
    default:
      return;
  }
}

void Member::OnAdmin(const Requester& requester, Term term, std::string_view payload) {
  ipcpb::Admin admin;
  if (!admin.ParseFromArray(payload.data(), static_cast<int>(payload.size())) ||
      admin.kind_case() == ipcpb::Admin::KIND_NOT_SET) {
    return context_.Refuse(requester, absl::InvalidArgumentError("unknown request to Raft"));
  }
  if (admin.kind_case() == ipcpb::Admin::kMoveLeaderTo) {
    return hand_over_.MoveLeader(requester, admin.move_leader_to());
  }
  if (context_.config.strict_reconfig_check) {
    const Id target = admin.change_membership().member().id();
    const absl::Status status = CheckQuorumSurvives(
        log_.membership(), admin.change_membership(), [&](Id id) { return peers_.IsConnected(id); },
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
      return proposals_.Propose({.member = core_.self()}, message.As<ipc::Propose>().term,
                                EntryKind::kNormal, message.payload);
    case ipc::Type::kRoutedResult:
      return reads_.OnRoutedResult(message.As<ipc::RoutedResult>(), message.payload);
    case ipc::Type::kNote:
      return context_.network.Send(message.As<ipc::Note>().member,
                                   {.kind = Kind::kNote, .data = message.payload});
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
  core_.AdoptStore(store->index, store->term, store->membership);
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

void Member::OnPeerMessage(Id from, const Message& message) {
  if (log_.membership().WasRemoved(from)) return peers_.ScheduleRemovalNotice(from);
  if (instances_.IsDisputed(from) || !instances_.failure().ok()) return;
  if (message.kind == Kind::kInstances || message.kind == Kind::kBulkInstances)
    return instances_.OnRecords(from, message.data);
  if (instances_.IsUnrecorded(from)) return;
  switch (message.kind) {
    case Kind::kPropose:
    case Kind::kChangeMembership:
      return proposals_.OnForward(from, message);
    case Kind::kLeaderCall:
      return reads_.LeaderCall({from, message.session, message.id}, message.data);
    case Kind::kResult:
      return context_.Answer({core_.self(), message.session, message.id}, message.hint,
                             message.data);
    case Kind::kSnapshotBegin:
      return snapshot_receiver_.OnBegin(from, message);
    case Kind::kSnapshotChunk:
      return snapshot_receiver_.OnChunk(from, message);
    case Kind::kSnapshotReply:
      return snapshot_sender_.OnReply(from, message);
    case Kind::kNote:
      if (ipc::Port* applier = applier_.port(); applier != nullptr && applier->HasRoom()) {
        applier->Send(ipc::Note{from}, {message.data});
      }
      return;
    case Kind::kRemoved:
      return OnRemoved(message);
    case Kind::kLaneMarker:
      return lanes_.OnMarker(from, message);
    case Kind::kLaneQuery:
      return lanes_.OnQuery(from, message);
    case Kind::kLaneReport:
      return lanes_.OnReport(from, message);
    case Kind::kPreVote:
    case Kind::kVote:
      if (!instances_.MayVote(from, message)) return;
      break;
    default:
      break;
  }
  if (message.kind == Kind::kVote || message.kind == Kind::kVoteReply) NoteHasRun(from);
  core_.Step(from, message);
}

void Member::OnRemoved(const Message& message) {
  core_.LearnCommit(message.commit, message.hint);  // So that the applier answers the removal.
  PrepareToRetire();
}

void Member::PrepareToRetire() {
  if (identity_.removed()) return;
  identity_.set_removed(true);
  wal_.IdentityChanged();
  retire_due_ = core_.now() + kRetireDelay;
}

void Member::OnStreamClosed(Id from, Lane lane) {
  if (lane != Lane::kControl) return;
  peers_.OnCallerGone(from);
  core_.OnStreamBroken(from);
}

void Member::OnLinkChanged(Id peer, Lane lane, bool up) {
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
  description.set_membership_index(log_.membership_index());
  *description.mutable_has_run_ids() = identity_.has_run_ids();
  *description.mutable_instances() = identity_.instances();
}

void Member::NoteHasRun(Id id) {
  // Without its instance id, a new member would be taken for one that ran before and was emptied.
  if (!peers_.IsCalling(id) || instances_.IsUnrecorded(id)) return;
  const auto& ids = identity_.has_run_ids();
  if (log_.membership().Find(id) == nullptr || std::find(ids.begin(), ids.end(), id) != ids.end())
    return;
  identity_.add_has_run_ids(id);
  wal_.IdentityChanged();
}

// ---- A turn ----

void Member::OnTurnEnd() {
  if (!core_.failure().ok()) return context_.host.Fail(core_.failure());
  if (!instances_.failure().ok()) return context_.host.Fail(instances_.failure());
  if (core_.now() >= retire_due_) return Retire();

  lanes_.Advance();
  core_.SetHealth(Health());
  core_.Advance();
  hand_over_.Advance(wal_.wait(), applier_.wait());
  proposals_.Advance();
  reads_.ProbeSilentApplier();
  snapshot_receiver_.Advance();
  if (core_.now() >= periodic_tasks_due_) RunPeriodicTasks();

  PublishRole();
  peers_.Send();
  core_.Send();
  snapshot_sender_.Send();
  applier_.Send();
  reads_.Send();
  wal_.Send();
  meter_.Update(context_, role_, wal_.wait());
  TrimTail();
}

// The timeouts of the parts not named here need be no finer than a heartbeat or an election.
TimePoint Member::NextDeadline() const {
  return std::min({core_.NextDeadline(), hand_over_.NextDeadline(), proposals_.NextDeadline(),
                   lanes_.NextDeadline(), retire_due_});
}

ipc::Role Member::CurrentRole() const {
  bool is_learner = false;
  for (const logpb::Member& member : peers_.known_membership().members()) {
    if (member.id() == core_.self()) is_learner = member.is_learner();
  }
  return {.cluster_id = identity_.cluster_id(),
          .member_id = core_.self(),
          .term = core_.term(),
          .leader = core_.leader_id(),
          .is_learner = is_learner,
          .commit = log_.commit()};
}

void Member::PublishRole() {
  const ipc::Role role = CurrentRole();
  if (role.member_id == role_.member_id && role.term == role_.term && role.leader == role_.leader &&
      role.is_learner == role_.is_learner) {
    return;
  }
  role_ = role;
  if (context_.ports.applier != nullptr) context_.ports.applier->Send(role_);
  for (const auto& [session, port] : context_.ports.front_ends) port->Send(role_);
}

uint64_t Member::Health() const {
  const Duration timeout = context_.config.disk_stall_timeout;
  return (wal_.wait().Slow(timeout) || applier_.wait().Slow(timeout) ? kSlow : 0) |
         (hand_over_.leaving() ? kLeaving : 0) | (applier_.needs_snapshot() ? kNeedsSnapshot : 0) |
         (diverged_ ? kDiverged : 0) | (lanes_.cut_off() ? kCutOff : 0);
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
  TrackCommit();
  CutLog();
  if (SaveSizes(log_.sizes(), identity_)) wal_.IdentityChanged();
  instances_.Maintain();
  CheckStoreCanBeRepaired();
  // Once there has been a leader, whoever is connected may have acknowledged entries.
  for (const logpb::Member& member : log_.membership().proto().members()) {
    if (log_.last() > 1) NoteHasRun(member.id());
  }
  // A notice can be lost, and a removed member that is no voter in its own eyes never speaks again.
  for (const Id id : log_.membership().proto().removed_ids()) peers_.ScheduleRemovalNotice(id);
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

void Member::TrackCommit() {
  if (std::exchange(commit_seen_, log_.commit()) != log_.commit() || log_.commit() == log_.last()) {
    commit_stuck_since_.reset();
  } else if (!commit_stuck_since_) {
    commit_stuck_since_ = core_.now();
  }
}

void Member::CutLog() {
  const Index flushed = applier_.flushed();
  const Index unneeded =
      std::max(flushed - std::min(flushed, context_.config.snapshot_catchup_entries),
               log_.sizes().Before(flushed, kCatchUpBytesMax));
  if (unneeded == 0) return;
  Index target = std::min({unneeded, log_.synced(), log_.commit()});

  // Cutting what a follower is about to need would only send it round again for a snapshot.
  Index needed_after = snapshot_sender_.needed_after();
  if (const Leader* leader = core_.leader()) {
    const Duration patience = kCatchUpPatience * context_.config.election_timeout;
    for (const auto& [id, progress] : leader->followers()) {
      if (progress.next > log_.snapshot_index() && leader->IsAlive(progress) &&
          core_.now() - progress.advanced < patience) {
        needed_after = std::min(needed_after, progress.match);
      }
    }
  }
  if (needed_after >= target) {
    held_back_from_.reset();
  } else {
    if (!held_back_from_) held_back_from_ = log_.bytes_appended();
    if (log_.bytes_appended() - *held_back_from_ < kHeldBackBytesMax) target = needed_after;
  }
  if (target > log_.snapshot_index()) log_.TruncatePrefix(target);
}

void Member::TrimTail() {
  Index needed = applier_.sent() + 1;
  if (const Leader* leader = core_.leader()) {
    for (const auto& [id, progress] : leader->followers()) {
      if (leader->IsAlive(progress)) needed = std::min(needed, progress.next);
    }
  }
  log_.EvictBefore(needed);
}

void Member::CheckStoreCanBeRepaired() {
  if (!applier_.needs_snapshot() || snapshot_receiver_.busy()) return needs_snapshot_since_.reset();
  if (!needs_snapshot_since_) {
    needs_snapshot_since_ = core_.now();
    log::Warn("the store is older than the log, and waits for a snapshot from a leader",
              {{"applied", applier_.sent()}, {"first-index", log_.snapshot_index() + 1}});
  }
  if (log_.membership().IsOnlyVoter(core_.self()) ||
      core_.now() - *needs_snapshot_since_ > kRepairPatience * context_.config.election_timeout) {
    context_.host.Fail(absl::DataLossError(
        absl::StrCat("the store in ", context_.config.store_dir, " ends at entry ", applier_.sent(),
                     " but the log begins at ", log_.snapshot_index() + 1,
                     ", and no leader can send a snapshot: restore this member from a backup")));
  }
}

void Member::Retire() {
  context_.host.Retire(absl::FailedPreconditionError(absl::StrCat(
      "member ", log::Hex(core_.self()), " has been permanently removed from the cluster")));
}

}  // namespace bulkhead::raft
