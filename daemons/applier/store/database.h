#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/applier/store/format.h"
#include "daemons/applier/store/host.h"
#include "shared/base/status.h"

namespace rocksdb {
class ColumnFamilyHandle;
class DB;
class Env;
class Snapshot;
class Status;
class WriteBatch;
}  // namespace rocksdb

// The wrapper around RocksDB. Its headers are included only within this folder. The simulator
// replaces this module: see tests/sim/memory_store.cc.
namespace bulkhead::applier {

struct DatabaseOptions {
  enum class Access : uint8_t { kWritable, kReadOnly };

  // Divides a memory budget between memtables, the block cache and RocksDB's merges.
  static DatabaseOptions Within(size_t bytes);

  rocksdb::Env* env = nullptr;  // Null for the real file system.
  // Twice this may be in use while a flush is under way.
  size_t memtable_bytes = 12 << 20;
  size_t cache_bytes = 16 << 20;
  uint32_t format = kFormatVersion;   // Format 1 has fewer tables, and can only be read.
  Access access = Access::kWritable;  // kReadOnly makes, changes and removes no file.
};

// DataLoss for damage and Unavailable for anything else, naming `path`.
absl::Status ToStatus(const rocksdb::Status& status, const std::string& path);

// So many deleted rows in a row are a long run.
inline constexpr size_t kDeletedRunRows = 4096;

namespace long_keys {
struct Place;
}

class Batch;

// The tables in one directory. Nothing is durable until it is flushed, and a crash or a close
// keeps some prefix of the batches written. Any thread may use it. A failed read ends the applier,
// since going on would serve a wrong answer.
class Database {
 public:
  static absl::StatusOr<std::shared_ptr<Database>> Open(Host& host, const DatabaseOptions& options,
                                                        const std::string& path, bool create);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  bool writable() const { return writable_; }

  // A null snapshot reads what has been written so far.
  bool Get(Table table, std::string_view key, const rocksdb::Snapshot* snapshot,
           std::string& value) const;
  absl::Status Write(Batch& batch);
  // Returns once all earlier writes are durable.
  absl::Status Flush();
  // Rewrites the files without what has been deleted. Reads and writes go on meanwhile.
  absl::Status Reclaim();
  // The same for the files of large values alone, and only if they are mostly garbage.
  absl::Status ReclaimValues();
  // For shutting down: makes every Reclaim or Flush, running or future, return soon without
  // finishing. Only reads may follow.
  void AbandonReclaim();

  const rocksdb::Snapshot* TakeSnapshot();
  void ReleaseSnapshot(const rocksdb::Snapshot* snapshot);

  // Has the destructor delete the database's files.
  void RemoveOnClose() { remove_on_close_ = true; }

  // Ends the applier, reporting `table` as damaged, unless `sound` is true.
  void Verify(bool sound, Table table) const {
    if (!sound) FailDamaged(table);
  }

  // How many deleted or overwritten rows cursors have stepped over since the last call.
  int64_t TakeDeadRowsSkipped() { return dead_rows_skipped_.exchange(0); }

 private:
  friend class Batch;
  friend class TableCursor;

  Database(Host& host, std::string path);

  rocksdb::ColumnFamilyHandle* handle(Table table) const {
    return handles_[static_cast<size_t>(table)];
  }
  // Whether a key, or a stored key, has the form of long_keys.h.
  bool IsLong(std::string_view key) const;
  long_keys::Place Locate(Table table, std::string_view key,
                          const rocksdb::Snapshot* snapshot) const;
  void AddLongRows(Batch& batch) const;
  [[noreturn]] void FailDamaged(Table table) const;

  Host& host_;
  std::string path_;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> handles_;
  bool writable_ = true;
  uint32_t format_ = kFormatVersion;
  std::atomic<bool> remove_on_close_ = false;
  std::atomic<bool> reclaim_abandoned_ = false;
  mutable std::atomic<int64_t> dead_rows_skipped_ = 0;
};

// Writes that take effect together. The database must outlive it.
class Batch {
 public:
  explicit Batch(const Database& database);
  ~Batch();

  void Put(Table table, std::string_view key, std::string_view value);
  void Delete(Table table, std::string_view key);
  size_t bytes() const;
  void Clear();

 private:
  friend class Database;

  const Database& database_;
  std::unique_ptr<rocksdb::WriteBatch> batch_;
  // Rows with long keys, which get their stored keys only as they are written. No value deletes.
  std::map<std::pair<Table, std::string>, std::optional<std::string>> long_rows_;
  size_t long_bytes_ = 0;
};

// Walks the rows of one table within a range, which must not be empty. A cursor pins memory and
// files, so do not keep it across turns. key() and value() last until the cursor moves.
class TableCursor {
 public:
  struct Options {
    const rocksdb::Snapshot* snapshot = nullptr;
    bool fill_cache = true;
    // What to do about a long run of deleted rows, which takes a while to step over.
    enum class DeletedRuns : uint8_t {
      kCross,
      kStop,    // With interrupted() true.
      kReport,  // Stop now and then at a deleted row. For moving forwards over a View only.
    } deleted_runs = DeletedRuns::kCross;
  };

  TableCursor(const Database& database, Table table, KeyRange range, const Options& options);
  ~TableCursor();

  // Each returns whether the cursor is now on a row.
  bool First();
  bool Last();
  bool SeekAtOrAfter(std::string_view key);
  bool SeekAtOrBefore(std::string_view key);
  bool Next();
  bool Previous();

  bool valid() const { return valid_; }
  bool interrupted() const { return interrupted_; }
  // With kReport: the row is deleted and has no value, and kDeletedRunRows came before it.
  bool on_deleted_row() const { return on_deleted_row_; }
  std::string_view key() const;
  std::string_view value() const;

 private:
  struct Impl;

  bool Moved();
  bool ReportDeletedRun();

  const Database& database_;
  std::unique_ptr<Impl> impl_;
  bool valid_ = false;
  bool interrupted_ = false;
  bool on_deleted_row_ = false;
};

}  // namespace bulkhead::applier
