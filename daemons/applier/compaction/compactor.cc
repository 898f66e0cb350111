#include "daemons/applier/compaction/compactor.h"

#include <algorithm>

#include "daemons/applier/store/change_writer.h"
#include "daemons/applier/store/meter.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kHashesKept = 10;
constexpr size_t kWaitersMax = 4096;
// The applier's thread writes each step's deletions, so these keep a step to about a millisecond.
constexpr size_t kPurgeStepChanges = 512;
constexpr size_t kPurgeStepBytes = 256 << 10;
// A purge must get through twice as many changes as are written meanwhile, or it might never end.
constexpr uint64_t kPurgePace = 2;
// With this many changes written and not paid for, the applier's own thread takes the purge over.
constexpr uint64_t kPurgeDebtMax = 2 * kPurgeStepChanges;
// Enough to pay for a turn full of puts.
constexpr int kOwnStepsPerTurn = 3;

}  // namespace

// Collects the next rows to delete, on any thread. The applier's thread writes the deletions,
// because a low-priority writer could be preempted while the applier waits behind it in RocksDB.
struct Compactor::PurgeStep {
  PurgeStep(std::shared_ptr<const View> pinned, const PurgeProgress& from, int64_t target)
      : view(std::move(pinned)), deletions(view->database()), start(from), progress(from) {
    progress.target = target;
  }

  void Run() {
    ChangeCursor cursor(*view, progress.next, progress.target);
    for (; cursor.Next(); ++seen) {
      progress.next = cursor.position();
      if (seen == kPurgeStepChanges || deletions.bytes() > kPurgeStepBytes) return;
      Purge(cursor.position(), cursor.change());
    }
    // The deletions made in the target revision stay until the next pass, which begins with them.
    progress = {progress.target, progress.target, {progress.target, 0}};
  }

  void Purge(Position position, const Change& change) {
    if (change.replaced.revision != 0 && position.revision > progress.finished) {
      writer.PurgeReplaced(deletions, position, change);
      Count(change.replaced_bytes);
    }
    if (change.is_delete && position.revision < progress.target) {
      writer.DeleteChange(deletions, position, /*is_large=*/false);
      Count(kChangeBytes + change.key.size());
    }
  }

  void Count(uint64_t bytes) {
    bytes_freed += bytes;
    ++rows;
  }

  std::shared_ptr<const View> view;
  Batch deletions;
  ChangeWriter writer;
  const PurgeProgress start;
  PurgeProgress progress;
  size_t seen = 0;
  uint64_t rows = 0;
  uint64_t bytes_freed = 0;
};

// The hash reads a view pinned before the purge, so hashing and purging need not wait for each
// other.
struct Compactor::Hashing {
  Hashing(Store& store, int64_t previous)
      : view(store.Pin()),
        hasher(store.progress().compact_revision, previous, /*for_compaction=*/true) {}

  std::shared_ptr<const View> view;
  KvHasher hasher;
  std::optional<KvHash> result;
};

void Compactor::OnCompacted(int64_t previous) {
  const int64_t revision = store_.progress().compact_revision;
  hashes_.push_back({revision, std::make_shared<Hashing>(store_, previous)});
  if (hashes_.size() > kHashesKept) hashes_.pop_front();
}

void Compactor::OnLoaded() { hashes_.clear(); }

void Compactor::OnTurnEnd() {
  if (!waiters_.empty()) WakeWaiters();
  if (!hashing_) StartHashStep();
}

void Compactor::OnLongEntry() {
  earlier_long_entry_ = std::exchange(last_long_entry_, store_.changes_written());
}

bool Compactor::HoldsEntries() const {
  return earlier_long_entry_ > paid_up_to_ + kPurgeDebtMax && IsPurgeDue() && !store_.suspended();
}

bool Compactor::IsPurgeDue() const {
  return store_.progress().purge.finished < store_.progress().compact_revision;
}

// A low-priority thread does the reading for as long as it keeps pace. When it does not, writers
// pay for the purge by waiting for it.
void Compactor::Purge() {
  if (store_.suspended()) return;
  if (const std::shared_ptr<PurgeStep> step = std::exchange(collected_, nullptr)) {
    const bool is_next = &step->view->database() == store_.database().get() &&
                         step->start == store_.progress().purge;
    if (is_next) FinishPurgeStep(*step);
  }
  for (int steps = 0; steps < kOwnStepsPerTurn && IsPurgeDue() &&
                      store_.changes_written() - paid_up_to_ > kPurgeDebtMax;
       ++steps) {
    const std::shared_ptr<PurgeStep> step = NewPurgeStep();
    step->Run();
    FinishPurgeStep(*step);
  }
  if (!IsPurgeDue()) {
    paid_up_to_ = store_.changes_written();
  } else if (!std::exchange(purging_, true)) {
    const std::shared_ptr<PurgeStep> step = NewPurgeStep();
    host_.Run(
        Lane::kScan, [step] { step->Run(); },
        [this, step] {
          purging_ = false;
          collected_ = step;
        });
  }
}

std::shared_ptr<Compactor::PurgeStep> Compactor::NewPurgeStep() {
  const Progress& progress = store_.progress();
  const bool begins_pass = progress.purge.target == progress.purge.finished;
  if (begins_pass) pass_stopwatch_ = {};
  return std::make_shared<PurgeStep>(
      store_.Pin(), progress.purge,
      begins_pass ? progress.compact_revision : progress.purge.target);
}

void Compactor::FinishPurgeStep(PurgeStep& step) {
  const metrics::Stopwatch pause;
  store_.CommitPurge(step.deletions, step.progress, step.bytes_freed);
  meter::CountPurgeStep(pause.Elapsed());
  meter::rows_purged.Add(step.rows);
  paid_up_to_ = std::min(paid_up_to_ + (step.seen + 1) / kPurgePace, store_.changes_written());
  if (step.progress.finished != step.progress.target) return;
  meter::CountCompaction(pass_stopwatch_.Elapsed());
  log::Info("finished scheduled compaction",
            {{"compact-revision", step.progress.finished},
             {"current-db-size-bytes", store_.progress().logical_bytes}});
  if (std::exchange(reclaiming_values_, true)) return;
  host_.Run(
      Lane::kReclaim,
      [&host = host_, database = store_.database()] {
        if (const absl::Status status = database->ReclaimValues(); !status.ok()) host.Fail(status);
      },
      [this] { reclaiming_values_ = false; });
}

void Compactor::StartHashStep() {
  const auto unfinished = std::find_if(hashes_.begin(), hashes_.end(),
                                       [](const KeptHash& kept) { return kept.hashing; });
  if (unfinished == hashes_.end()) return;
  const std::shared_ptr<Hashing> hashing = unfinished->hashing;
  hashing_ = true;
  host_.Run(
      Lane::kScan,
      [hashing] {
        Budget budget = Budget::Background();
        hashing->result = hashing->hasher.Step(*hashing->view, budget);
      },
      [this, hashing] {
        hashing_ = false;
        if (!hashing->result) return;
        hashing->view.reset();
        for (KeptHash& kept : hashes_) {
          if (kept.hashing == hashing) kept = {kept.revision, nullptr, *hashing->result};
        }
      });
}

bool Compactor::KeepsHash(int64_t revision) const {
  return std::any_of(hashes_.begin(), hashes_.end(),
                     [&](const KeptHash& kept) { return kept.revision == revision; });
}

const KvHash* Compactor::FindHash(int64_t revision) const {
  for (const KeptHash& kept : hashes_) {
    if (kept.revision == revision && kept.hashing == nullptr) return &kept.hash;
  }
  return nullptr;
}

const KvHash* Compactor::NewestHash() const {
  const auto found = std::find_if(hashes_.rbegin(), hashes_.rend(),
                                  [](const KeptHash& kept) { return kept.hashing == nullptr; });
  return found == hashes_.rend() ? nullptr : &found->hash;
}

bool Compactor::AfterPurge(Callback callback) {
  return Add({Wait::kPurge, store_.progress().compact_revision, std::move(callback)});
}

bool Compactor::AfterHash(int64_t revision, Callback callback) {
  return Add({Wait::kHash, revision, std::move(callback)});
}

bool Compactor::AfterReclaim(Callback callback) {
  return Add({Wait::kReclaim, store_.progress().compact_revision, std::move(callback)});
}

bool Compactor::Add(Waiter waiter) {
  if (waiters_.size() >= kWaitersMax) return false;
  waiters_.push_back(std::move(waiter));
  return true;
}

bool Compactor::IsOver(const Waiter& waiter) const {
  if (waiter.wait == Wait::kHash) {
    return !KeepsHash(waiter.revision) || FindHash(waiter.revision) != nullptr;
  }
  if (store_.progress().purge.finished < waiter.revision) return false;
  if (waiter.wait == Wait::kPurge) return true;
  // An unfinished hash pins the rows that were purged.
  return !reclaiming_ && std::none_of(hashes_.begin(), hashes_.end(), [&](const KeptHash& kept) {
    return kept.hashing != nullptr && kept.revision <= waiter.revision;
  });
}

void Compactor::WakeWaiters() {
  if (std::none_of(waiters_.begin(), waiters_.end(),
                   [this](const Waiter& waiter) { return IsOver(waiter); })) {
    return;
  }
  std::vector<Callback> reclaimers;
  for (Waiter& waiter : std::exchange(waiters_, {})) {
    if (!IsOver(waiter)) {
      waiters_.push_back(std::move(waiter));
    } else if (waiter.wait == Wait::kReclaim) {
      reclaimers.push_back(std::move(waiter.callback));
    } else {
      waiter.callback();
    }
  }
  if (!reclaimers.empty()) StartReclaim(std::move(reclaimers));
}

void Compactor::StartReclaim(std::vector<Callback> callbacks) {
  reclaiming_ = true;
  meter::defragmenting.Set(1);
  log::Info("starting defragment");
  host_.Run(
      Lane::kReclaim,
      [&host = host_, database = store_.CommittedDatabase()] {
        if (const absl::Status status = database->Reclaim(); !status.ok()) host.Fail(status);
      },
      [this, callbacks = std::move(callbacks), stopwatch = metrics::Stopwatch()] {
        reclaiming_ = false;
        meter::defragmenting.Set(0);
        meter::defragmentations.Observe(stopwatch.Elapsed());
        log::Info("finished defragment");
        for (const Callback& callback : callbacks) callback();
      });
}

}  // namespace bulkhead::applier
