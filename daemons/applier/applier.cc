#include "daemons/applier/applier.h"

#include <algorithm>

#include "daemons/applier/compaction/compactor.h"
#include "daemons/applier/divergence/digest_check.h"
#include "daemons/applier/divergence/etcd_hashes.h"
#include "daemons/applier/divergence/hash_check.h"
#include "daemons/applier/leader/auto_compaction.h"
#include "daemons/applier/leader/lease_keeper.h"
#include "daemons/applier/leader/token_keeper.h"
#include "daemons/applier/leader/version_poll.h"
#include "daemons/applier/link/front_ends.h"
#include "daemons/applier/link/inbox.h"
#include "daemons/applier/link/raft_reporter.h"
#include "daemons/applier/link/state_publisher.h"
#include "daemons/applier/mending/damage_guard.h"
#include "daemons/applier/mending/mender.h"
#include "daemons/applier/mending/quarantine.h"
#include "daemons/applier/mending/rules.h"
#include "daemons/applier/query/entry_results.h"
#include "daemons/applier/query/queries.h"
#include "daemons/applier/query/read_scheduler.h"
#include "daemons/applier/state/state_machine.h"
#include "daemons/applier/store/bucket_splitter.h"
#include "daemons/applier/store/flusher.h"
#include "daemons/applier/store/meter.h"
#include "daemons/applier/transfer/snapshots.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

// Events leave at the end of the turn, or once this many have gathered.
constexpr size_t kEventRunBytes = 256 << 10;

// Owns the applier's parts, routes each message to one of them, and fixes the order in which they
// run after each entry (ContinueEntry) and at the end of each turn (OnTurnEnd).
class ApplierImpl final : public Applier {
 public:
  ApplierImpl(Host& host, Config config, uint64_t session, const Options& options)
      : process_(host),
        config_(std::move(config)),
        host_(host, config_, options.database),
        directory_(host_, options.database, config_.store_dir),
        state_(host_, options.sort_bytes_max, options.bucket_keys),
        store_(state_.store()),
        front_ends_(store_, state_.auth(), session, options.served),
        publisher_(store_, state_.auth(), session, options.applied),
        reads_(host_, store_, front_ends_),
        flusher_(host_, store_, config_.snapshot_count),
        compactor_(host_, store_),
        results_(raft_, store_, front_ends_, reads_, compactor_),
        reporter_(raft_, state_.cluster()),
        auto_compaction_(config_, host.Now()),
        lease_keeper_(host_, config_, session, store_, state_.leases(), raft_),
        token_keeper_(host_, config_, store_, state_.auth().tokens(), raft_),
        load_surveys_(host_, raft_, front_ends_, session),
        queries_({config_, raft_, state_, front_ends_, reads_, compactor_, lease_keeper_,
                  token_keeper_, load_surveys_}),
        version_poll_(raft_, state_, config_.downgrade_check_time, session),
        digest_(host_, state_),
        digest_check_(raft_, store_, state_.cluster(), digest_),
        hash_check_(host, config_, session, raft_, state_, compactor_, digest_),
        etcd_hashes_(host, raft_, state_, compactor_),
        mender_(host, config_, session, raft_, directory_, state_.cluster(), digest_),
        sender_(host_, store_, raft_),
        receiver_(host_, directory_, raft_,
                  [this](const SnapshotReceiver::Staged& staged) { Install(staged); }),
        slice_bytes_(options.slice_bytes),
        turn_budget_(Budget::ForEntries(slice_bytes_)),
        on_serving_(options.on_serving) {}

  absl::Status OpenStore() {
    meter::SetSlowLimit(config_.warning_apply_duration);
    RETURN_IF_ERROR(mender_.Prepare());
    auto database = directory_.Open();
    RETURN_IF_ERROR(database.status());
    Load(*std::move(database));
    RETURN_IF_ERROR(state_.version().CheckRunnable());
    front_ends_.set_status_withheld(hash_check_.holds_clients());
    log::Info("opened the store", {{"cluster-version", state_.version().level()},
                                   {"applied-index", applied_index()},
                                   {"revision", store_.revision()},
                                   {"compact-revision", store_.progress().compact_revision}});
    return absl::OkStatus();
  }

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override {
    if (peer.component == ipc::Component::kApi) front_ends_.Attach(peer.session, port);
    if (peer.component != ipc::Component::kRaft) return;
    raft_.port = &port;
    reporter_.OnAttach();
    SendStoreState(/*transfer=*/0);
  }

  void OnDetach(const ipc::Peer& peer) override {
    if (peer.component == ipc::Component::kApi) {
      reads_.CancelSession(peer.session);
      front_ends_.Detach(peer.session);
    } else if (peer.component == ipc::Component::kRaft) {
      raft_.port = nullptr;
      inbox_.Clear();  // The next Raft sends the entries again.
      raft_.role.leader = 0;
      if (raft_.role.member_id != 0) lease_keeper_.OnRole();
      sender_.CloseAll();
      receiver_.AbortAny();
    }
  }

  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override {
    if (peer.component == ipc::Component::kRaft) ReceiveFromRaft(message);
    if (peer.component == ipc::Component::kApi) OnFrontEndMessage(peer.session, message);
  }

  void OnTurnEnd() override {
    WorkThroughInbox();
    store_.Commit();
    const TimePoint now = host_.Now();
    // The checks change the running digest, which is for the suspended entry alone to do.
    const TimePoint checks_due = store_.suspended() ? now : TickChecks(now);
    front_ends_.SendStatus(/*with_size=*/true);
    front_ends_.SendEvents();
    ServeHeld();
    reporter_.ReportWatched(front_ends_.HasWatchers());
    compactor_.Purge();
    front_ends_.SendStatus(/*with_size=*/true);  // Before a physical compaction is answered.
    compactor_.OnTurnEnd();
    SplitFullBucket(host_, store_);
    reads_.OnTurnEnd();
    reporter_.ReportProgress(applied_index(), flusher_.flushed_index(), slices_);
    meter::NoteProgress(store_.progress());
    const TimePoint wake_at =
        std::min({flusher_.Tick(now), lease_keeper_.Tick(now),
                  token_keeper_.Tick(now, lease_keeper_.active()), TickAutoCompaction(now),
                  load_surveys_.Tick(now), checks_due});
    host_.WakeAt(inbox_.empty() ? wake_at : now);
    turn_budget_ = Budget::ForEntries(slice_bytes_);
    if (compactor_.HoldsEntries()) turn_budget_.Exhaust();
  }

  void FlushAhead(std::function<void()> done) override { flusher_.FlushSoon(std::move(done)); }

  void Stop() override {
    flusher_.FlushNow();
    store_.database()->AbandonReclaim();
  }

 private:
  uint64_t applied_index() const { return store_.progress().applied_index; }

  void Load(std::shared_ptr<Database> database) {
    state_.Load(std::move(database));
    flusher_.OnLoaded();
    compactor_.OnLoaded();
    lease_keeper_.OnLoaded();
    digest_.OnLoaded();
    publisher_.OnLoaded();
    UpdateFrontEnds();
  }

  void UpdateFrontEnds() {
    publisher_.Publish();
    front_ends_.OnStateChanged({.no_space_alarm = state_.cluster().HasAlarm(etcdserverpb::NOSPACE),
                                .corrupt_alarm = state_.cluster().HasAlarm(etcdserverpb::CORRUPT),
                                .downgraded = state_.version().downgraded(),
                                .diverged = IsOutOfService()});
  }

  bool IsOutOfService() const { return digest_.diverged() || mender_.catching_up(); }

  TimePoint TickChecks(TimePoint now) {
    reporter_.ReportDowngraded(state_.version().downgraded());
    reporter_.ReportMembers();
    const bool leading = lease_keeper_.active();
    const TimePoint hash_check_due = hash_check_.Tick(now, Replayed(), leading);
    front_ends_.set_status_withheld(hash_check_.holds_clients());
    digest_.OnTurnEnd();
    const TimePoint digest_check_due = digest_check_.Tick(now, leading);
    const TimePoint mender_due =
        mender_.Tick(now, Replayed() && applied_index() >= front_ends_.served().index);
    ReportDivergence();
    etcd_hashes_.Tick(IsOutOfService());
    // etcd's members agree on no version of ours.
    const bool leads_only_us = leading && raft_.role.etcd_minor == 0;
    return std::min(
        {hash_check_due, digest_check_due, mender_due, version_poll_.Tick(now, leads_only_us)});
  }

  void ReportDivergence() {
    if (!reporter_.ReportDiverged(IsOutOfService())) return;
    UpdateFrontEnds();
    // So that the member does not serve again after a crash.
    if (digest_.diverged()) flusher_.FlushNow();
  }

  void OnNote(uint64_t from, std::string_view payload) {
    notepb::Note note;
    if (!ParseMessage(payload, note)) return;
    version_poll_.OnNote(from, note);
    hash_check_.OnNote(from, note);
    etcd_hashes_.OnNote(note);
    digest_check_.OnNote(from, note);
    token_keeper_.OnNote(note);
    mender_.OnNote(from, note);
  }

  bool Replayed() const {
    return raft_.role.member_id != 0 && replay_to_ && applied_index() >= *replay_to_;
  }

  // Raft's messages are handled in order, and for only one slice of each turn, so that entries
  // cannot keep the front ends' queries, events and results waiting.
  void ReceiveFromRaft(const ipc::Message& message) {
    if (inbox_.empty() && !store_.suspended() && !turn_budget_.exhausted()) {
      return OnRaftMessage(message);
    }
    if (RenewsEarly(message)) return;
    if (message.type == ipc::Type::kEntry) NoteCommit(message.As<ipc::Entry>().commit);
    inbox_.Push(message, EffectOf(message));
    if (inbox_.full()) raft_.port->PauseReceiving(true);
  }

  void WorkThroughInbox() {
    if (store_.suspended() && !turn_budget_.exhausted()) {
      front_ends_.SendEvents();
      ContinueEntry(entry_payload_);
      if (!store_.suspended()) compactor_.OnLongEntry();
      // The purge and the checks need a turn that ends between entries.
      turn_budget_.Exhaust();
    }
    const bool was_full = inbox_.full();
    while (!inbox_.empty() && !store_.suspended() && !turn_budget_.exhausted()) {
      OnRaftMessage(inbox_.Pop().View());
    }
    if (was_full && !inbox_.full()) raft_.port->PauseReceiving(false);
  }

  Inbox::Effect EffectOf(const ipc::Message& message) {
    // A waiting entry may be the one that enables auth.
    const bool checks_permissions = state_.auth().enabled() || inbox_.AffectsEveryLease();
    return Inbox::EffectOf(message, checks_permissions);
  }

  // A client gives a lease up if its renewal is not answered in time, so a renewal does not wait
  // for entries that cannot change its answer.
  bool RenewsEarly(const ipc::Message& message) {
    if (message.type != ipc::Type::kRoutedQuery) return false;
    const auto routed = message.As<ipc::RoutedQuery>();
    if (routed.caller == 0) return false;
    const std::optional<int64_t> lease = Queries::RenewedLease(message.payload);
    if (!lease || inbox_.Affects(*lease)) return false;
    if (store_.suspended() &&
        (entry_effect_.on_every_lease || std::ranges::count(entry_effect_.leases, *lease) > 0)) {
      return false;
    }
    return queries_.AnswerRenewalEarly(routed, message.payload);
  }

  void NoteCommit(uint64_t commit) { raft_.role.commit = std::max(raft_.role.commit, commit); }

  void OnRaftMessage(const ipc::Message& message) {
    switch (message.type) {
      case ipc::Type::kEntry:
        return OnEntry(message);
      case ipc::Type::kRoutedQuery:
        return OnRoutedQuery(message.As<ipc::RoutedQuery>(), message.payload);
      case ipc::Type::kRole:
        return OnRole(message.As<ipc::Role>());
      case ipc::Type::kReplayTo:
        replay_to_ = std::max(replay_to_.value_or(0), message.As<ipc::ReplayTo>().index);
        return reporter_.OnAdopted();
      case ipc::Type::kNote:
        return OnNote(message.As<ipc::Note>().member, message.payload);
      case ipc::Type::kSnapshotOpen:
        return sender_.Open(message.As<ipc::SnapshotOpen>().transfer,
                            state_.cluster().membership().SerializeAsString());
      case ipc::Type::kSnapshotPull:
        return sender_.Pull(message.As<ipc::SnapshotPull>());
      case ipc::Type::kSnapshotClose:
        return sender_.Close(message.As<ipc::SnapshotClose>().transfer);
      case ipc::Type::kInstallBegin:
        return receiver_.Begin(message.As<ipc::InstallBegin>(), message.payload);
      case ipc::Type::kInstallChunk:
        return receiver_.OnChunk(message.As<ipc::InstallChunk>(), message.payload);
      case ipc::Type::kInstallAbort:
        return receiver_.Abort(message.As<ipc::InstallAbort>().transfer);
      default:
        return;  // Including the refusal of a proposal, which is made again anyway.
    }
  }

  void OnFrontEndMessage(uint64_t session, const ipc::Message& message) {
    switch (message.type) {
      case ipc::Type::kLocalQuery:
        return OnQuery({session, message.As<ipc::LocalQuery>().request}, message.payload);
      case ipc::Type::kCredit:
        return reads_.OnCredit({session, message.As<ipc::Credit>().request});
      case ipc::Type::kCancel:
        return reads_.Cancel({session, message.As<ipc::Cancel>().request});
      case ipc::Type::kWatchSync:
        return OnWatchSync(session, message.As<ipc::WatchSync>());
      case ipc::Type::kFollowRights:
        return front_ends_.OnFollowRights(session, message.As<ipc::FollowRights>(),
                                          message.payload);
      case ipc::Type::kWaiterKey:
        return front_ends_.waiter_keys().Keep(session, message.As<ipc::WaiterKey>(),
                                              message.payload);
      case ipc::Type::kWaiterKeyDone:
        return front_ends_.waiter_keys().Forget(session, message.As<ipc::WaiterKeyDone>().id);
      case ipc::Type::kLoadReport:
        return load_surveys_.OnReport(session, message.As<ipc::LoadReport>(), message.payload);
      case ipc::Type::kHello:
        return front_ends_.OnHello(session, message.As<ipc::Hello>());
      default:
        return;
    }
  }

  void OnRole(const ipc::Role& role) {
    const uint64_t commit = std::max(raft_.role.commit, role.commit);
    raft_.role = role;
    raft_.role.commit = commit;
    lease_keeper_.OnRole();
  }

  void OnEntry(const ipc::Message& message) {
    const auto entry = message.As<ipc::Entry>();
    NoteCommit(entry.commit);
    if (entry.index <= applied_index()) return;
    if (entry.index != applied_index() + 1) {
      host_.Fail(absl::InternalError("Raft sent entry " + std::to_string(entry.index) + " after " +
                                     std::to_string(applied_index())));
    }
    entry_stopwatch_ = {};
    entry_kind_ = entry.kind;
    const absl::Status status =
        state_.Begin(entry, message.payload, raft_.role.member_id, response_);
    if (!status.ok()) process_.Fail(status);
    turn_budget_.SpendOnLookup(message.payload.size());
    ContinueEntry(message.payload);
    if (!store_.suspended()) return;
    entry_payload_ = message.payload;
    entry_effect_ = EffectOf(message);
  }

  // An entry has a whole slice of its own, so that a short one is never suspended.
  void ContinueEntry(std::string_view payload) {
    Budget budget = Budget::ForEntries(slice_bytes_);
    const std::optional<StateMachine::Outcome> outcome = state_.Continue(budget);
    turn_budget_.Spend(budget.spent());
    if (!outcome) {
      ++slices_;
      return turn_budget_.Exhaust();
    }
    if (entry_kind_ == ipc::EntryKind::kNormal) {
      meter::CountApply(payload, outcome->status.ok(), entry_stopwatch_.Elapsed());
    }
    flusher_.OnApplied(payload.size());
    digest_.OnApplied();
    digest_check_.OnApplied();
    if (outcome->compaction) compactor_.OnCompacted(outcome->compaction->previous_revision);
    lease_keeper_.OnApplied(outcome->barrier_token);
    if (outcome->used_token != 0 &&
        (raft_.role.etcd_minor == 0 || (replay_to_ && applied_index() > *replay_to_)))
      token_keeper_.OnUsed(outcome->used_token, /*report=*/false);
    // Send the status before the result, so that a client that clears an alarm can write at once.
    UpdateFrontEnds();
    front_ends_.SendStatus(/*with_size=*/false);
    results_.Send(*outcome, response_);
    if (store_.events().bytes.size() > kEventRunBytes) front_ends_.SendEvents();
  }

  void OnRoutedQuery(const ipc::RoutedQuery& routed, std::string_view query) {
    if (routed.caller == 0) {
      OnQuery({routed.session, routed.request}, query);
    } else {
      queries_.AnswerLeaderCall(routed, query);
    }
  }

  void OnQuery(const Requester& requester, std::string_view query) {
    if (front_ends_.CanServe(requester.session)) {
      queries_.Answer(requester, query);
    } else {
      front_ends_.Hold(requester.session,
                       {.request = requester.request, .query = std::string(query)});
    }
  }

  void OnWatchSync(uint64_t session, const ipc::WatchSync& sync) {
    if (front_ends_.CanServe(session)) {
      front_ends_.OnWatchSync(session, sync);
    } else {
      front_ends_.Hold(session, {.watch_sync = sync});
    }
  }

  void ServeHeld() {
    if (Replayed()) front_ends_.Open();
    if (on_serving_ && Replayed()) std::exchange(on_serving_, nullptr)();
    front_ends_.Release([this](uint64_t session, const FrontEnds::Held& held) {
      if (held.watch_sync) {
        front_ends_.OnWatchSync(session, *held.watch_sync);
      } else {
        queries_.Answer({session, held.request}, held.query);
      }
    });
  }

  TimePoint TickAutoCompaction(TimePoint now) {
    const AutoCompaction::Decision decision = auto_compaction_.Tick(
        now, lease_keeper_.active(), store_.revision(), store_.progress().compact_revision);
    if (decision.compact_to) {
      log::Info("starting auto compaction", {{"revision", *decision.compact_to}});
      etcdserverpb::CompactionRequest request;
      request.set_revision(*decision.compact_to);
      raft_.Propose(etcdserverpb::InternalRaftRequest::kCompactionFieldNumber, request);
    }
    return decision.wake_at;
  }

  void SendStoreState(uint64_t transfer) {
    if (flusher_.flushed_index() != applied_index()) flusher_.FlushNow();
    reporter_.SendStoreState(store_.progress(), front_ends_.served(), transfer);
  }

  void Install(const SnapshotReceiver::Staged& staged) {
    if (staged.index > applied_index()) {
      Replace(staged.generation);
    } else {
      host_.Run(
          Lane::kSnapshot, [this, staged] { directory_.Discard(staged.generation); }, [] {});
    }
    SendStoreState(staged.transfer);
  }

  void Replace(uint64_t generation) {
    auto database = directory_.Activate(generation);
    if (!database.ok()) host_.Fail(database.status());
    front_ends_.SendEvents();
    std::shared_ptr<Database> old = store_.database();
    old->RemoveOnClose();
    old->AbandonReclaim();
    Load(*std::move(database));
    if (const absl::Status status = state_.version().CheckRunnable(); !status.ok())
      host_.Fail(status);
    front_ends_.OnStoreReplaced();
    front_ends_.SendStatus(/*with_size=*/true);
    // Closing it takes a while. If it still has readers, the last of them does that.
    host_.Run(
        Lane::kSnapshot, [old = std::move(old)]() mutable { old.reset(); }, [] {});
    log::Info("installed a snapshot",
              {{"applied-index", applied_index()}, {"revision", store_.revision()}});
  }

  Host& process_;  // For failures that are no damage to the store.
  const Config config_;
  DamageGuard host_;
  RaftLink raft_;
  StoreDirectory directory_;
  StateMachine state_;
  Store& store_;
  FrontEnds front_ends_;
  StatePublisher publisher_;
  ReadScheduler reads_;
  Flusher flusher_;
  Compactor compactor_;
  EntryResults results_;
  RaftReporter reporter_;
  AutoCompaction auto_compaction_;
  LeaseKeeper lease_keeper_;
  TokenKeeper token_keeper_;
  LoadSurveys load_surveys_;
  Queries queries_;
  VersionPoll version_poll_;
  DigestKeeper digest_;
  DigestCheck digest_check_;
  HashCheck hash_check_;
  EtcdHashes etcd_hashes_;
  Mender mender_;
  SnapshotSender sender_;
  SnapshotReceiver receiver_;

  const int64_t slice_bytes_;
  Budget turn_budget_;  // What is left of this turn's slice.
  uint64_t slices_ = 0;
  Inbox inbox_;

  // The entry that is being applied. Its payload and effect are kept only if it is suspended.
  ipc::EntryKind entry_kind_{};
  metrics::Stopwatch entry_stopwatch_;
  Response response_;
  std::string entry_payload_;
  Inbox::Effect entry_effect_;

  std::optional<uint64_t> replay_to_;
  std::function<void()> on_serving_;
};

class QuarantinedApplier final : public Applier {
 public:
  QuarantinedApplier(Host& host, const Config& config, uint64_t session, const Options& options,
                     const absl::Status& damage)
      : quarantine_(host, config, options.database, session, std::string(damage.message())) {}

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override {
    quarantine_.OnAttach(peer, port);
  }
  void OnDetach(const ipc::Peer& peer) override { quarantine_.OnDetach(peer); }
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override {
    quarantine_.OnMessage(peer, message);
  }
  void OnTurnEnd() override { quarantine_.OnTurnEnd(); }
  void FlushAhead(std::function<void()> done) override { done(); }
  void Stop() override {}

 private:
  Quarantine quarantine_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Applier>> Applier::Open(Host& host, const Config& config,
                                                       uint64_t session, const Options& options) {
  auto applier = std::make_unique<ApplierImpl>(host, config, session, options);
  absl::Status opened = applier->OpenStore();
  if (opened.ok()) return std::unique_ptr<Applier>(std::move(applier));
  if (!absl::IsDataLoss(opened)) return opened;
  const std::string objection =
      mending::ObjectionOf(config, StoreDirectory(host, options.database, config.store_dir));
  if (!objection.empty()) return mending::GiveUp(ToStd(opened.message()), objection);
  return std::make_unique<QuarantinedApplier>(host, config, session, options, opened);
}

}  // namespace bulkhead::applier
