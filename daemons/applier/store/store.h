#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <vector>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/format.h"
#include "daemons/applier/store/key_count_index.h"
#include "daemons/applier/store/view.h"

namespace bulkhead::applier {

// The events of consecutive revisions, in the form of shared/ipc/events.h.
struct EventRun {
  bool empty() const { return last_revision == 0; }

  int64_t first_revision = 0;
  int64_t last_revision = 0;
  std::string bytes;
  // The bytes were not kept, so watchers must read these revisions as history.
  bool skipped = false;
};

// The writing side of the multi-version store, for the applier's thread only.
//
// Writes gather in one batch, and Commit hands the batch to RocksDB. That is not yet durable: see
// Flusher. Find sees uncommitted writes; views and scans do not. A batch holds whole entries only,
// so nothing may commit between an entry's first write and FinishEntry.
class Store {
 public:
  explicit Store(Host& host, int64_t bucket_keys = kBucketKeys);

  // Starts afresh from `database`, dropping what was not committed.
  void Load(std::shared_ptr<Database> database);

  const std::shared_ptr<Database>& database() const { return database_; }
  const Progress& progress() const { return progress_; }
  // The counts include uncommitted writes.
  KeyCountIndex& key_counts() { return key_counts_; }
  // Includes a revision that is being made.
  int64_t revision() const { return progress_.revision; }
  // A read at this position sees all that has been written so far.
  Position now() const { return revision_open_ ? head_ : Position::After(revision()); }

  // The key's newest record, or null. It lasts until the next call to the store.
  const Record* Find(std::string_view key);

  // The first change after FinishRevision begins a new revision. `previous` is what Find has just
  // returned for the key, and `value` may point into it.
  void Put(std::string_view key, std::string_view value, int64_t lease, const Record* previous);
  bool Delete(std::string_view key);
  // Returns how many keys it deleted. It scans: see PrepareScan.
  int64_t DeleteRange(const KeyRange& range);
  void FinishRevision() { revision_open_ = false; }

  // Visits in order the keys that a lease had before the current entry. It scans: see PrepareScan.
  void ForEachLeaseKey(int64_t lease, absl::FunctionRef<void(std::string_view)> visit);
  // A scan reads the database, so earlier entries must leave the batch first, and that is possible
  // only until the current entry's first write. Each scan takes this step itself. An entry that may
  // write and only then scan must take it beforehand, or the scan fails a CHECK.
  void PrepareScan();

  void PutMeta(std::string_view key, std::string_view value);
  void DeleteMeta(std::string_view key);
  // Visits the committed rows under `prefix`, without it. `visit` says whether a row made sense.
  void ForEachMeta(std::string_view prefix,
                   absl::FunctionRef<bool(std::string_view, std::string_view)> visit) const;

  void AddLogicalBytes(int64_t bytes) { progress_.logical_bytes += bytes; }
  void SetCompactRevision(int64_t revision) { progress_.compact_revision = revision; }
  // A restore that takes its revision from the clock leaves a placeholder, because members' clocks
  // differ; the real value arrives in a log entry, before any client is served. This raises the
  // revision to `clock_revision`, or by a large fixed amount if that is no higher, and compacts
  // there. It does nothing if there is no placeholder.
  void SettleRestoredRevision(int64_t clock_revision);
  // The running digest, for changing. It is saved with the next batch. The store itself folds in
  // the changes of keys.
  RunningDigest& ChangeDigest() {
    dirty_ = true;
    return progress_.digest;
  }
  void FinishEntry(uint64_t index, uint64_t term);

  void Commit();
  // Commits, and then writes one step of purging.
  void CommitPurge(Batch& deletions, const PurgeProgress& purge, uint64_t bytes_freed);

  // These commit first, so call them between entries or before the first write of one.
  const std::shared_ptr<Database>& CommittedDatabase();
  View Read();
  std::shared_ptr<const View> Pin();

  // Events are built only while a front end has watchers. Whoever sends them calls ClearEvents,
  // between entries.
  void WantEvents(bool wanted) { events_wanted_ = wanted; }
  const EventRun& events() const { return events_; }
  void ClearEvents();

 private:
  void Remove(const Record& previous);
  // What a put and a deletion share. `record` is null for a deletion.
  void RecordChange(Position position, const Record* record, const Record* previous);
  Position NextPosition();
  void MoveLease(std::string_view key, int64_t from, int64_t to);
  void AddEvent(int64_t revision, const Record* record, const Record* previous);
  // Notes a row of Table::kLatest in `uncommitted_`, and returns the arena's copy of the key.
  std::string_view Remember(std::string_view key, std::string_view stored);
  void Write(Batch& batch);
  void ForgetUncommitted();

  Host& host_;
  std::shared_ptr<Database> database_;
  std::optional<Batch> batch_;
  Progress progress_;
  KeyCountIndex key_counts_;
  Position head_;
  bool revision_open_ = false;
  bool in_entry_ = false;  // The current entry has written.
  bool batch_has_finished_entries_ = false;
  bool dirty_ = false;

  // The batch's rows of Table::kLatest; an empty value is a deletion.
  absl::flat_hash_map<absl::string_view, std::string_view> uncommitted_;
  // The keys that the batch has put. They are sorted only when a range is deleted.
  std::vector<std::string_view> unsorted_puts_;
  absl::btree_set<std::string_view, std::less<>> sorted_puts_;
  std::vector<char> arena_block_;
  std::pmr::monotonic_buffer_resource arena_;

  bool events_wanted_ = false;
  EventRun events_;

  Record found_;
  // The key whose committed row is cached in `found_bytes_`, since a compare-and-swap finds its key
  // twice. Empty bytes mean that the key does not exist.
  std::optional<std::string> fetched_key_;
  std::string found_bytes_;
  std::string record_bytes_;
  std::string key_bytes_;
  std::string value_bytes_;
};

}  // namespace bulkhead::applier
