#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "daemons/applier/compaction/hash.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"
#include "shared/metrics/slow.h"

namespace bulkhead::applier {

// The background work after a compaction: purging the rows that it made unreadable, hashing the
// store as etcd does at that point, and reclaiming the disk space for Defragment.
class Compactor {
 public:
  using Callback = std::function<void()>;

  Compactor(Host& host, Store& store) : host_(host), store_(store) {}

  // The entry just applied compacted the store, whose compaction revision had been `previous`.
  void OnCompacted(int64_t previous);
  // The store has been read from disk, and may have a purge to finish.
  void OnLoaded();
  // An entry that took several turns has been applied.
  void OnLongEntry();
  // Whether entries must wait for the purge. It cannot run during a long entry, so it gets its time
  // afterwards, but only once a second one has come: a lone one should delay nobody further.
  bool HoldsEntries() const;
  // Takes the purge further. Call it once in each turn.
  void Purge();
  // Calls back the waiters that are due, and starts the next step of hashing.
  void OnTurnEnd();

  // Whether `revision` is among the last ten compactions since the store was loaded.
  bool KeepsHash(int64_t revision) const;
  // Null unless it is kept and has been computed.
  const KvHash* FindHash(int64_t revision) const;
  const KvHash* NewestHash() const;

  // The next three call back later, or return false because too many callbacks are waiting.
  //
  // Once all compactions so far have been purged.
  [[nodiscard]] bool AfterPurge(Callback callback);
  // Once the hash for `revision` has been computed, or is no longer kept.
  [[nodiscard]] bool AfterHash(int64_t revision, Callback callback);
  // Once, after all compactions so far, the files have been rewritten without what is deleted.
  [[nodiscard]] bool AfterReclaim(Callback callback);

 private:
  enum class Wait : uint8_t { kPurge, kHash, kReclaim };
  struct Waiter {
    Wait wait;
    int64_t revision;
    Callback callback;
  };
  struct PurgeStep;
  struct Hashing;
  struct KeptHash {
    int64_t revision = 0;
    std::shared_ptr<Hashing> hashing;  // Null once `hash` is set.
    KvHash hash;
  };

  bool Add(Waiter waiter);
  bool IsOver(const Waiter& waiter) const;
  bool IsPurgeDue() const;
  std::shared_ptr<PurgeStep> NewPurgeStep();
  void FinishPurgeStep(PurgeStep& step);
  void StartHashStep();
  void WakeWaiters();
  void StartReclaim(std::vector<Callback> callbacks);

  Host& host_;
  Store& store_;
  std::deque<KeptHash> hashes_;
  std::vector<Waiter> waiters_;
  bool purging_ = false;  // A step is running in the background.
  // The purge has kept pace with the changes up to this Store::changes_written.
  uint64_t paid_up_to_ = 0;
  // Likewise, where the last long entry ended, and the one before it.
  uint64_t last_long_entry_ = 0;
  uint64_t earlier_long_entry_ = 0;
  std::shared_ptr<PurgeStep> collected_;  // It has run in the background, and is yet to be written.
  bool reclaiming_values_ = false;
  metrics::Stopwatch pass_stopwatch_;
  bool hashing_ = false;
  bool reclaiming_ = false;
};

}  // namespace bulkhead::applier
