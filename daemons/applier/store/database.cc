#include "daemons/applier/store/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/perf_context.h>
#include <rocksdb/sst_file_reader.h>
#include <rocksdb/version.h>

#include <algorithm>
#include <array>
#include <utility>

#include "daemons/applier/store/format1.h"
#include "daemons/applier/store/long_keys.h"
#include "daemons/applier/store/remove_directory.h"
#include "daemons/applier/store/rewrite_files.h"
#include "daemons/applier/store/rocksdb_options.h"
#include "shared/base/check.h"
#include "shared/priority/threads.h"

namespace bulkhead::applier {
namespace {

constexpr std::array<const char*, kTableCount> kTableNames = {"default", "latest", "older",
                                                              "changes", "values"};

// A batch that grew past this gives its memory back.
constexpr size_t kBatchBytesKept = 4 << 20;
constexpr uint64_t kBlobGarbageBytesKept = 64 << 20;
constexpr uint64_t kSmallFileBytes = 256 << 10;
constexpr size_t kSmallFilesMerged = 16;

// Each flush leaves a file of `changes`, tiny if the values are large. It overlaps no other, so
// RocksDB never merges it, yet each file costs a descriptor, memory and a line in every manifest.
void MergeSmallFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table) {
  rocksdb::ColumnFamilyMetaData files;
  db.GetColumnFamilyMetaData(table, &files);
  rocksdb::CompactionOptions options;
  options.compression = rocksdb::kDisableCompressionOption;  // Which means the level's own.
  for (const rocksdb::LevelMetaData& level : files.levels) {
    if (level.level == 0) continue;
    std::vector<std::string> neighbours;
    for (const rocksdb::SstFileMetaData& file : level.files) {
      if (file.being_compacted || file.size >= kSmallFileBytes) {
        neighbours.clear();
        continue;
      }
      neighbours.push_back(file.name);
      if (neighbours.size() < kSmallFilesMerged) continue;
      // This fails harmlessly if RocksDB has begun to merge one of the files itself. A serious
      // error also fails the next write, and is reported there.
      db.CompactFiles(options, table, std::exchange(neighbours, {}), level.level)
          .PermitUncheckedError();
    }
  }
}

// RocksDB checks table files when it opens the database, but a blob file only when it is read.
absl::Status CheckBlobFiles(rocksdb::DB& db, rocksdb::ColumnFamilyHandle* table,
                            const std::string& path) {
  rocksdb::ColumnFamilyMetaData files;
  db.GetColumnFamilyMetaData(table, &files);
  for (const rocksdb::BlobMetaData& file : files.blob_files) {
    const std::string name = path + file.blob_file_name;
    uint64_t size = 0;
    const rocksdb::Status status = db.GetEnv()->GetFileSize(name, &size);
    if (status.ok() ? size != file.blob_file_size : db.GetEnv()->FileExists(name).IsNotFound()) {
      return ToStatus(rocksdb::Status::Corruption(name, "missing, or of the wrong size"), path);
    }
    RETURN_IF_ERROR(ToStatus(status, path));
  }
  return absl::OkStatus();
}

// Names the file that kept a store from opening. RocksDB's own message often names none.
std::string FindDamagedFile(rocksdb::Env& env, const std::string& path) {
  const std::string folder = path + "/";
  std::vector<std::string> names;
  env.GetChildren(path, &names).PermitUncheckedError();
  std::string current;
  rocksdb::ReadFileToString(&env, folder + "CURRENT", &current).PermitUncheckedError();
  const auto manifest = std::find_if(names.begin(), names.end(), [&](const std::string& name) {
    return name.starts_with("MANIFEST-") && name + "\n" == current;
  });
  if (manifest == names.end()) return folder + "CURRENT, or the file that it names";
  rocksdb::Options options;
  options.env = &env;
  for (const std::string& name : names) {
    if (name.ends_with(".sst") && !rocksdb::SstFileReader(options).Open(folder + name).ok()) {
      return folder + name;
    }
  }
  return folder + *manifest + ", or a file that it lists";
}

}  // namespace

DatabaseOptions DatabaseOptions::Within(size_t bytes) {
  // Larger memtables would only make a restart replay more. A seventh is for merging files.
  const size_t memtable_bytes = std::min<size_t>(bytes / 4, 16 << 20);
  return {.memtable_bytes = memtable_bytes, .cache_bytes = bytes - bytes / 7 - 2 * memtable_bytes};
}

absl::Status ToStatus(const rocksdb::Status& status, const std::string& path) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsCorruption()) {
    return absl::DataLossError("the store in " + path + " is damaged: " + status.ToString());
  }
  return absl::UnavailableError("cannot use the store in " + path + ": " + status.ToString());
}

absl::StatusOr<std::shared_ptr<Database>> Database::Open(Host& host, const DatabaseOptions& options,
                                                         const std::string& path, bool create) {
  const auto cache = rocksdb::NewLRUCache(options.cache_bytes, /*num_shard_bits=*/2);
  std::vector<rocksdb::ColumnFamilyDescriptor> tables;
  const size_t table_count =
      options.format == format1::kVersion ? format1::kTableCount : kTableCount;
  tables.reserve(table_count);
  for (size_t i = 0; i < table_count; ++i) {
    tables.emplace_back(kTableNames[i],
                        MakeTableOptions(static_cast<Table>(i), options.memtable_bytes, cache));
  }
  std::vector<rocksdb::ColumnFamilyHandle*> handles;
#if ROCKSDB_MAJOR >= 10
  std::unique_ptr<rocksdb::DB> opened;
#else
  rocksdb::DB* opened = nullptr;
#endif
  const rocksdb::DBOptions db_options = MakeDbOptions(options.env, options.memtable_bytes, create);
  const rocksdb::Status status =
      options.access == DatabaseOptions::Access::kReadOnly
          ? rocksdb::DB::OpenForReadOnly(db_options, path, tables, &handles, &opened)
          : rocksdb::DB::Open(db_options, path, tables, &handles, &opened);
  // Besides Corruption, RocksDB uses these codes for a missing file or table, or a bad file footer.
  if (!create && (status.IsCorruption() || status.IsInvalidArgument() || status.IsPathNotFound() ||
                  status.IsNotFound() || status.IsNotSupported())) {
    return absl::DataLossError("the store in " + path + " is damaged: " + status.ToString() +
                               "; see " + FindDamagedFile(*db_options.env, path));
  }
  RETURN_IF_ERROR(ToStatus(status, path));
  priority::LowerBackgroundThreads();  // Opening started RocksDB's.
  std::shared_ptr<Database> database(new Database(host, path));
  database->db_ = std::unique_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
  rocksdb::DB* const db = database->db_.get();
  database->handles_ = handles;
  const bool writable = options.access == DatabaseOptions::Access::kWritable;
  database->writable_ = writable;
  database->format_ = options.format;
  // Pause deletions, or a merge could remove a blob file after it is listed and before it is
  // checked.
  if (writable) RETURN_IF_ERROR(ToStatus(db->DisableFileDeletions(), path));
  for (rocksdb::ColumnFamilyHandle* handle : handles)
    RETURN_IF_ERROR(CheckBlobFiles(*db, handle, path));
  if (writable) RETURN_IF_ERROR(ToStatus(db->EnableFileDeletions(), path));
  return database;
}

Database::Database(Host& host, std::string path) : host_(host), path_(std::move(path)) {}

Database::~Database() {
  rocksdb::Env* env = db_->GetEnv();
  for (rocksdb::ColumnFamilyHandle* handle : handles_) db_->DestroyColumnFamilyHandle(handle);
  db_.reset();
  if (remove_on_close_) RemoveDirectory(*env, path_);
}

bool Database::IsLong(std::string_view key) const {
  return long_keys::IsLong(key) && format_ != format1::kVersion;
}

long_keys::Place Database::Locate(Table table, std::string_view key,
                                  const rocksdb::Snapshot* snapshot) const {
  long_keys::Place place;
  const rocksdb::Status status = long_keys::Locate(*db_, handle(table), snapshot, key, place);
  if (!status.ok()) host_.Fail(ToStatus(status, path_));
  return place;
}

// The rows are in order, so a new row's neighbour before it may be the one that was added last.
void Database::AddLongRows(Batch& batch) const {
  std::pair<Table, std::string> last;
  for (const auto& [row, value] : batch.long_rows_) {
    const auto& [table, key] = row;
    long_keys::Place place = Locate(table, key, nullptr);
    if (!value) {
      if (place.found) CHECK(batch.batch_->Delete(handle(table), *place.found).ok());
      continue;
    }
    if (!place.found) {
      if (last.first == table) place.before = std::max(place.before, last.second);
      place.found = long_keys::NewStoredKey(place.before, place.after);
      last = {table, *place.found};
    }
    CHECK(batch.batch_->Put(handle(table), *place.found, long_keys::StoredValue(key, *value)).ok());
  }
}

bool Database::Get(Table table, std::string_view key, const rocksdb::Snapshot* snapshot,
                   std::string& value) const {
  if (IsLong(key)) {
    long_keys::Place place = Locate(table, key, snapshot);
    if (place.found) value = std::move(place.value);
    return place.found.has_value();
  }
  rocksdb::ReadOptions options;
  options.snapshot = snapshot;
  options.ignore_range_deletions = true;  // We write none.
  const rocksdb::Status status = db_->Get(options, handle(table), key, &value);
  if (!status.ok() && !status.IsNotFound()) host_.Fail(ToStatus(status, path_));
  return status.ok();
}

absl::Status Database::Write(Batch& batch) {
  AddLongRows(batch);
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return ToStatus(db_->Write(options, batch.batch_.get()), path_);
}

absl::Status Database::Flush() {
  rocksdb::FlushOptions options;
  options.allow_write_stall = true;  // Otherwise it would wait for compactions first.
  const rocksdb::Status status = db_->Flush(options, handles_);
  if (reclaim_abandoned_) return absl::OkStatus();
  RETURN_IF_ERROR(ToStatus(status, path_));
  for (rocksdb::ColumnFamilyHandle* handle : handles_) MergeSmallFiles(*db_, handle);
  return absl::OkStatus();
}

absl::Status Database::Reclaim() {
  RETURN_IF_ERROR(Flush());
  for (rocksdb::ColumnFamilyHandle* handle : handles_) {
    const rocksdb::Status status = RewriteFiles(*db_, handle);
    if (reclaim_abandoned_) break;
    RETURN_IF_ERROR(ToStatus(status, path_));
  }
  return absl::OkStatus();
}

// It rewrites no more live bytes than it frees, so it at most doubles what is written.
absl::Status Database::ReclaimValues() {
  rocksdb::ColumnFamilyMetaData files;
  db_->GetColumnFamilyMetaData(handle(Table::kValues), &files);
  uint64_t garbage = 0;
  for (const rocksdb::BlobMetaData& file : files.blob_files) garbage += file.garbage_blob_bytes;
  if (garbage < std::max(kBlobGarbageBytesKept, files.blob_file_size / 2)) return absl::OkStatus();
  const rocksdb::Status status = RewriteFiles(*db_, handle(Table::kValues));
  return reclaim_abandoned_ ? absl::OkStatus() : ToStatus(status, path_);
}

void Database::AbandonReclaim() {
  reclaim_abandoned_ = true;
  rocksdb::CancelAllBackgroundWork(db_.get(), /*wait=*/false);
}

const rocksdb::Snapshot* Database::TakeSnapshot() { return db_->GetSnapshot(); }

void Database::ReleaseSnapshot(const rocksdb::Snapshot* snapshot) {
  db_->ReleaseSnapshot(snapshot);
}

void Database::FailDamaged(Table table) const {
  host_.Fail(absl::DataLossError("the store in " + path_ + " is damaged: a row of the table \"" +
                                 kTableNames[static_cast<size_t>(table)] +
                                 "\" is malformed or missing"));
}

Batch::Batch(const Database& database)
    : database_(database), batch_(std::make_unique<rocksdb::WriteBatch>()) {}

Batch::~Batch() = default;

void Batch::Put(Table table, std::string_view key, std::string_view value) {
  if (database_.IsLong(key)) {
    long_rows_[{table, std::string(key)}] = value;
    long_bytes_ += key.size() + value.size();
    return;
  }
  CHECK(batch_->Put(database_.handle(table), key, value).ok());
}

void Batch::Delete(Table table, std::string_view key) {
  if (database_.IsLong(key)) {
    long_rows_[{table, std::string(key)}].reset();
    long_bytes_ += key.size();
    return;
  }
  CHECK(batch_->Delete(database_.handle(table), key).ok());
}

size_t Batch::bytes() const { return batch_->GetDataSize() + long_bytes_; }

void Batch::Clear() {
  if (bytes() > kBatchBytesKept) {
    batch_ = std::make_unique<rocksdb::WriteBatch>();
  } else {
    batch_->Clear();
  }
  long_rows_.clear();
  long_bytes_ = 0;
}

struct TableCursor::Impl {
  KeyRange range;  // Of stored keys.
  rocksdb::Slice lower_bound;
  rocksdb::Slice upper_bound;
  std::unique_ptr<rocksdb::Iterator> iterator;
  Table table{};
  Options options;
  int64_t steps = 0;
  std::string passed;  // With kReport, the stored key from which Next moved on.
  // The current row, which points into the iterator, `passed` or `long_key`.
  std::string_view key;
  std::string_view value;
  std::string long_key;
};

TableCursor::TableCursor(const Database& database, Table table, KeyRange range,
                         const Options& options)
    : database_(database), impl_(std::make_unique<Impl>()) {
  impl_->range = std::move(range);
  impl_->table = table;
  impl_->options = options;
  for (std::string* bound : {&impl_->range.begin, &impl_->range.end}) {
    if (database.IsLong(*bound))
      *bound = database.Locate(table, *bound, options.snapshot).AtOrAfter();
  }
  impl_->lower_bound = impl_->range.begin;
  impl_->upper_bound = impl_->range.end;
  rocksdb::ReadOptions read;
  read.snapshot = options.snapshot;
  read.fill_cache = options.fill_cache;
  read.ignore_range_deletions = true;
  read.max_skippable_internal_keys =
      options.deleted_runs == Options::DeletedRuns::kCross ? 0 : kDeletedRunRows;
  read.iterate_lower_bound = &impl_->lower_bound;
  if (!impl_->range.end.empty()) read.iterate_upper_bound = &impl_->upper_bound;
  impl_->iterator.reset(database.db_->NewIterator(read, database.handle(table)));
}

// RocksDB counts for each thread, and includes the row from which each step begins.
TableCursor::~TableCursor() {
  thread_local int64_t counted = 0;
  const rocksdb::PerfContext& counts = *rocksdb::get_perf_context();
  const auto skipped = static_cast<int64_t>(counts.internal_key_skipped_count +
                                            counts.internal_delete_skipped_count);
  database_.dead_rows_skipped_ += skipped - std::exchange(counted, skipped) - impl_->steps;
}

bool TableCursor::First() {
  impl_->passed.clear();
  impl_->iterator->Seek(impl_->lower_bound);
  return Moved();
}

bool TableCursor::Last() {
  impl_->iterator->SeekToLast();
  return Moved();
}

bool TableCursor::SeekAtOrAfter(std::string_view key) {
  impl_->passed.clear();
  if (database_.IsLong(key)) {
    impl_->iterator->Seek(database_.Locate(impl_->table, key, impl_->options.snapshot).AtOrAfter());
  } else {
    impl_->iterator->Seek(key);
  }
  return Moved();
}

bool TableCursor::SeekAtOrBefore(std::string_view key) {
  if (database_.IsLong(key)) {
    impl_->iterator->SeekForPrev(
        database_.Locate(impl_->table, key, impl_->options.snapshot).AtOrBefore());
  } else {
    impl_->iterator->SeekForPrev(key);
  }
  return Moved();
}

bool TableCursor::Next() {
  if (on_deleted_row_) {
    impl_->iterator->Seek(impl_->passed + '\0');
  } else {
    if (impl_->options.deleted_runs == Options::DeletedRuns::kReport)
      impl_->passed = impl_->iterator->key().ToStringView();
    impl_->iterator->Next();
    ++impl_->steps;
  }
  return Moved();
}

bool TableCursor::Previous() {
  impl_->iterator->Prev();
  ++impl_->steps;
  return Moved();
}

std::string_view TableCursor::key() const { return impl_->key; }

std::string_view TableCursor::value() const { return impl_->value; }

bool TableCursor::Moved() {
  on_deleted_row_ = false;
  valid_ = impl_->iterator->Valid();
  if (valid_) {
    impl_->key = impl_->iterator->key().ToStringView();
    impl_->value = impl_->iterator->value().ToStringView();
    if (!database_.IsLong(impl_->key)) return true;
    database_.Verify(long_keys::ReadRow(impl_->key, impl_->value, impl_->long_key, impl_->value),
                     impl_->table);
    impl_->key = impl_->long_key;
    return true;
  }
  const rocksdb::Status status = impl_->iterator->status();
  if (status.IsIncomplete()) {
    if (impl_->options.deleted_runs == Options::DeletedRuns::kReport) return ReportDeletedRun();
    interrupted_ = true;
  } else if (!status.ok()) {
    database_.host_.Fail(ToStatus(status, database_.path_));
  }
  return false;
}

// RocksDB says at which key it gave up. It has passed every key before that, but that key itself
// may be one that we have shown already, one that is deleted, or one whose older version we must
// show. A deleted long key cannot be shown, since its row held most of it.
bool TableCursor::ReportDeletedRun() {
  std::string stopped_at;
  CHECK(impl_->iterator->GetProperty("rocksdb.iterator.internal-key", &stopped_at).ok());
  std::string value;
  if (stopped_at == impl_->passed) {
    impl_->iterator->Seek(stopped_at + '\0');
  } else if (database_.IsLong(stopped_at) ||
             database_.Get(impl_->table, stopped_at, impl_->options.snapshot, value)) {
    impl_->iterator->Seek(stopped_at);
  } else {
    impl_->passed = std::move(stopped_at);
    impl_->key = impl_->passed;
    impl_->value = {};
    return valid_ = on_deleted_row_ = true;
  }
  return Moved();
}

}  // namespace bulkhead::applier
