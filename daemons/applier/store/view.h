#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/format.h"

// Reading keys and history. No answer depends on how much compacted history has been purged,
// provided that nothing is read from before the compaction revision.
namespace bulkhead::applier {

// How much work one step of a long read may do before it gives up its thread.
class Budget {
 public:
  // Of stepping over kDeletedRunRows, in bytes as below.
  static constexpr size_t kDeletedRunCost = 128 * kDeletedRunRows;

  // For the applier's own thread: a fraction of a millisecond.
  static Budget Inline() { return {192 << 10, true}; }
  // A millisecond or two.
  static Budget Background() { return {2 << 20, false}; }
  static Budget Unlimited() { return {std::numeric_limits<int64_t>::max(), false}; }

  // For applying entries, which must get past any run of deleted rows.
  static Budget ForEntries(int64_t bytes) { return {bytes, false}; }

  bool Covers(size_t lookups) const {
    return static_cast<int64_t>(lookups * (kLookupCost + kRowCost)) < left_;
  }
  void Spend(int64_t bytes) { left_ -= bytes; }
  void SpendOnRow(size_t bytes) { left_ -= kRowCost + static_cast<int64_t>(bytes); }
  void SpendOnLookup(size_t bytes) { SpendOnRow(bytes + kLookupCost); }
  void Exhaust() { left_ = 0; }
  bool exhausted() const { return left_ <= 0; }
  bool is_inline() const { return is_inline_; }
  // In bytes, with the fixed costs.
  int64_t spent() const { return granted_ - left_; }

 private:
  // Fixed costs, as the number of bytes that would take as long to read.
  static constexpr int64_t kRowCost = 256;
  static constexpr size_t kLookupCost = 2048;

  Budget(int64_t left, bool is_inline) : granted_(left), left_(left), is_inline_(is_inline) {}

  int64_t granted_;
  int64_t left_;
  bool is_inline_;
};

// The database as of one moment.
class View {
 public:
  // An unpinned view is valid only until the next write. A pinned view holds a RocksDB snapshot:
  // any thread may use it, it survives the replacement of the store, and it keeps its rows on disk.
  View(std::shared_ptr<Database> database, Position head, bool pinned)
      : database_(std::move(database)),
        snapshot_(pinned ? database_->TakeSnapshot() : nullptr),
        head_(head) {}
  // Shows what the pinned view `other` shows.
  explicit View(std::shared_ptr<const View> other)
      : database_(other->database_),
        snapshot_(other->snapshot_),
        head_(other->head_),
        owner_(std::move(other)) {}
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() {
    if (snapshot_ != nullptr && owner_ == nullptr) database_->ReleaseSnapshot(snapshot_);
  }

  const Database& database() const { return *database_; }
  const rocksdb::Snapshot* snapshot() const { return snapshot_; }
  // A read at or after this position sees the newest state.
  Position head() const { return head_; }

 private:
  std::shared_ptr<Database> database_;
  const rocksdb::Snapshot* snapshot_;
  Position head_;
  std::shared_ptr<const View> owner_;  // Of the snapshot, if it is borrowed.
};

// Supplies the values that records lack. Values at neighbouring positions are read with a cursor,
// and others are looked up. A result lasts until the next call.
class ValueReader {
 public:
  // A reader that `sweeps` the whole store leaves no large value in the cache.
  explicit ValueReader(const View& view, bool sweeps = false) : view_(view), sweeps_(sweeps) {}

  // The same record with its value.
  const Record& Load(const Record& record);
  // The record that the put at `position` wrote, which lacks its value if that is large.
  const Record& ReadPut(Position position);
  // Charges the budget for the reading since the last call.
  void Charge(Budget& budget);

 private:
  std::string_view ReadLarge(Position position);

  const View& view_;
  const bool sweeps_;
  std::optional<TableCursor> cursor_;
  Position last_;  // Of the last large value.
  bool cursor_is_at_last_ = false;
  std::string key_;
  std::string row_;
  std::string value_;
  Change change_;
  Record record_;
  size_t lookups_ = 0;
  size_t bytes_read_ = 0;
};

// Moves a cursor on Table::kOlder to the first version of `key` that was replaced at or after `at`,
// and returns the position at which it was. Only that version can have been the key's at `at`.
std::optional<Position> SeekOlder(TableCursor& older, std::string_view key, Position at,
                                  std::string& scratch);

// Looks up single keys in the index. Its records may lack their values.
class Finder {
 public:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  explicit Finder(const View& view) : view_(view) {}

  // Null if the key did not exist at `at`. The record lasts until the next call.
  const Record* Find(std::string_view key, Position at);
  // The revision that replaced or deleted what the put at `position` wrote, or kNever. The record
  // must not have been purged.
  int64_t ReplacedIn(std::string_view key, Position position);
  // The bytes read since the last call.
  size_t TakeBytesRead() { return std::exchange(bytes_read_, 0); }

 private:
  const View& view_;
  std::optional<TableCursor> older_;
  std::string buffer_;
  Record record_;
  int64_t replaced_in_ = kNever;
  size_t bytes_read_ = 0;
};

// Walks the keys of a range as they were at one position. Its records may lack their values.
class KeyCursor {
 public:
  KeyCursor(const View& view, const KeyRange& range, Position at, bool descending,
            const Budget& budget);

  // Moves to the next key. To keep each call short, it also stops at keys that did not exist at the
  // position, for which record() is null. Returns false at the end, or if interrupted.
  bool Next();
  // With an inline budget, it may stop at a long run of deleted rows.
  bool interrupted() const;

  std::string_view key() const { return on_latest_ ? latest_->key() : older_key_; }
  // Null if the key did not exist.
  const Record* record() const { return exists_ ? &record_ : nullptr; }
  // The bytes read since the last call, including records of other revisions.
  size_t TakeBytesRead() { return std::exchange(bytes_read_, 0); }

 private:
  void LeaveOlderKey();
  void EnterOlderKey();
  bool FindOlderRecord();

  const Database& database_;
  Position at_;
  bool descending_;
  std::optional<TableCursor> latest_;  // Absent for an empty range.
  std::optional<TableCursor> older_;   // Present only for a read of the past.
  std::string older_key_;              // The key that `older_` last moved on to.
  Position older_position_;
  std::string target_;
  bool on_latest_ = false;
  bool on_older_ = false;
  bool exists_ = false;
  size_t bytes_read_ = 0;
  Record record_;
};

// Walks changes in the order in which they were made.
class ChangeCursor {
 public:
  // From `first` to the end of `last_revision`.
  ChangeCursor(const View& view, Position first, int64_t last_revision);

  bool Next();
  Position position() const { return position_; }
  const Change& change() const { return change_; }

 private:
  const Database& database_;
  std::optional<TableCursor> rows_;
  bool started_ = false;
  Position position_;
  Change change_;
};

}  // namespace bulkhead::applier
