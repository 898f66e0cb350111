#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <vector>

#include "daemons/applier/store/change_writer.h"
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
// Flusher. Find sees uncommitted writes; views and scans do not.
//
// Most entries lie within one batch. A "long" entry may take many, and may be suspended between
// them so that the thread can serve others. While it is suspended, every method that reads shows
// the state before the entry, and none that writes may be called. The entry's last batch holds its
// Progress, and without that batch Load takes the entry back.
class Store {
 public:
  explicit Store(Host& host, int64_t bucket_keys = kBucketKeys);

  // Starts afresh from `database`, dropping what was not committed.
  void Load(std::shared_ptr<Database> database);

  const std::shared_ptr<Database>& database() const { return database_; }
  const Progress& progress() const { return progress_; }
  // The counts include uncommitted writes, even those of a suspended entry.
  KeyCountIndex& key_counts() { return key_counts_; }
  // Includes a revision that is being made.
  int64_t revision() const { return progress_.revision; }
  // A read at this position sees all that has been written so far.
  Position now() const { return revision_open_ ? head_ : Position::After(revision()); }
  // Of puts and deletions, since the store was made.
  uint64_t changes_written() const { return changes_written_; }

  // The key's newest record, which lacks its value if that is large, or null. It lasts until the
  // next call to the store other than WithValue.
  const Record* Find(std::string_view key);
  // For what Find has just returned. It lasts as long.
  const Record& WithValue(const Record& found);

  // The first change after FinishRevision begins a new revision. `previous` is what Find has just
  // returned for the key, and `value` may be its value.
  void Put(std::string_view key, std::string_view value, int64_t lease, const Record* previous);
  bool Delete(std::string_view key);
  // These two need a long entry. Each deletes keys in order, and returns false if the budget ran
  // out first, leaving in its second argument where to go on. DeleteRange adds to `deleted`.
  bool DeleteRange(int64_t& deleted, KeyRange& unread, Budget& budget);
  bool DeleteLeaseKeys(int64_t lease, std::string& next_key, Budget& budget);
  void FinishRevision() { revision_open_ = false; }

  // Visits a lease's keys in order. It commits first, as Read does.
  void ForEachLeaseKey(int64_t lease, absl::FunctionRef<void(std::string_view)> visit);

  // Load cannot take these back, so a long entry may call them only once it will neither scan nor
  // be suspended again.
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
  RunningDigest& ChangeDigest();
  void FinishEntry(uint64_t index, uint64_t term);

  // Makes the current entry a long one. The first call must precede the entry's first write.
  void BeginLongEntry();
  void Suspend();
  // Requires that the events have been cleared.
  void Resume();
  bool suspended() const { return long_entry_ && long_entry_->suspended; }

  void Commit();
  // Commits, and then writes one step of purging.
  void CommitPurge(Batch& deletions, const PurgeProgress& purge, uint64_t bytes_freed);

  // These commit first, so call them between entries, while an entry is suspended, or before an
  // entry's first write.
  const std::shared_ptr<Database>& CommittedDatabase();
  View Read();
  std::shared_ptr<const View> Pin();

  // Events are built only while a front end has watchers. Whoever sends them calls ClearEvents,
  // between entries or while an entry is suspended.
  void WantEvents(bool wanted);
  const EventRun& events() const { return events_; }
  void ClearEvents();

 private:
  // Suspend and Resume swap the fields from `progress` on with the store's own.
  struct LongEntry {
    std::shared_ptr<const View> before;  // Pinned just before the entry's first batch is written.
    bool suspended = false;
    bool missed_events = false;  // The first watcher came when it had begun.
    Progress progress;
    bool revision_open = false;
    EventRun events;
  };

  // Calls `remove` for each row of `unread`, as far as the budget goes.
  bool DeleteEach(Table table, KeyRange& unread, Budget& budget,
                  absl::FunctionRef<void(std::string_view, std::string_view)> remove);
  void Remove(const Record& previous);
  // What a put and a deletion share. `record` is null for a deletion.
  void RecordChange(Position position, std::string_view key, const Record* record,
                    const Record* previous);
  Position NextPosition();
  void AddEvent(int64_t revision, std::string_view key, const Record* record,
                const Record* previous);
  // Copies a row of Table::kLatest to `uncommitted_`.
  void Remember(std::string_view key, const Record* record);
  // Writes the long entry's changes so far, with no Progress.
  void WritePartOfEntry();
  void SwapWithLongEntry();
  void FinishLongEntry();
  void WriteWithProgress(Batch& batch);
  void Write(Batch& batch);
  void ForgetUncommitted();
  const rocksdb::Snapshot* ReadersSnapshot() const;

  Host& host_;
  std::shared_ptr<Database> database_;
  std::optional<Batch> batch_;
  ChangeWriter writer_;
  Progress progress_;
  KeyCountIndex key_counts_;
  Position head_;
  uint64_t changes_written_ = 0;
  bool revision_open_ = false;
  bool in_entry_ = false;  // The current entry has written.
  bool entry_wrote_meta_ = false;
  bool dirty_ = false;
  std::optional<LongEntry> long_entry_;

  // The batch's rows of Table::kLatest, each with its value. A deletion has no record.
  absl::flat_hash_map<absl::string_view, const Record*> uncommitted_;
  std::vector<char> arena_block_;
  std::pmr::monotonic_buffer_resource arena_;

  bool events_wanted_ = false;
  EventRun events_;

  Record found_;
  // The key whose committed row is cached in `found_bytes_`, since a compare-and-swap finds its key
  // twice. Empty bytes mean that the key does not exist.
  std::optional<std::string> fetched_key_;
  std::string found_bytes_;
  Record with_value_;
  std::optional<Position> large_value_position_;
  std::string large_value_;
  std::string buffer_;
  std::string second_buffer_;
};

}  // namespace bulkhead::applier
