#include "tests/sim/memory_store.h"

#include <xxhash.h>

#include <forward_list>
#include <vector>

#include "daemons/applier/store/database.h"
#include "daemons/applier/store/store_directory.h"
#include "shared/base/check.h"

namespace bulkhead::sim {

using applier::Table;

// Every version of every row. A batch's rows share a sequence number.
struct Tables {
  struct Version {
    uint64_t sequence = 0;
    bool deleted = false;
    std::string value;
  };
  using Versions = std::forward_list<Version>;  // Newest first.
  using Rows = std::map<std::string, Versions, std::less<>>;

  static const std::string* ValueAt(const Versions& versions, uint64_t at) {
    for (const Version& version : versions) {
      if (version.sequence <= at) return version.deleted ? nullptr : &version.value;
    }
    return nullptr;
  }

  Rows& operator[](Table table) { return rows[static_cast<size_t>(table)]; }

  // Adds a row's newest version to the summary's hashes, or takes it out again.
  void Toggle(Table table, const Rows::value_type& row) {
    const std::string* value = ValueAt(row.second, UINT64_MAX);
    if (value == nullptr) return;
    if (table == Table::kMeta && row.first[0] == static_cast<char>(applier::MetaTag::kProgress)) {
      CHECK(summary.progress.Decode(*value));
      return;
    }
    // Each member chooses its own buckets, so these rows may differ.
    if (table == Table::kMeta && row.first[0] == static_cast<char>(applier::MetaTag::kKeyCount))
      return;
    const bool present = table == Table::kMeta || table == Table::kLatest;
    (present ? summary.present_hash : summary.history_hash) ^= XXH3_64bits_withSeed(
        value->data(), value->size(), XXH3_64bits(row.first.data(), row.first.size()));
  }

  void RollBackTo(uint64_t kept) {
    summary = {};
    for (size_t i = 0; i < applier::kTableCount; ++i) {
      for (auto& row : rows[i]) {
        row.second.remove_if([&](const Version& version) { return version.sequence > kept; });
        Toggle(static_cast<Table>(i), row);
      }
    }
    sequence = flushed = kept;
  }

  std::array<Rows, applier::kTableCount> rows;
  uint64_t sequence = 0;
  uint64_t flushed = 0;
  StoreSummary summary;
};

namespace {

constexpr const char* kStoreFolder = "store";

}  // namespace
}  // namespace bulkhead::sim

namespace rocksdb {

class Snapshot {
 public:
  uint64_t sequence = 0;
};

class DB {
 public:
  uint64_t SequenceOf(const Snapshot* snapshot) const {
    return snapshot != nullptr ? snapshot->sequence : tables->sequence;
  }

  std::shared_ptr<bulkhead::sim::Tables> tables;
};

class WriteBatch {
 public:
  struct Row {
    bulkhead::applier::Table table{};
    std::string key;
    bulkhead::sim::Tables::Version version;
  };

  std::vector<Row> rows;
  size_t bytes = 0;
};

bulkhead::sim::StoreSummary Env::Summary() const {
  bulkhead::sim::Tables& tables = *folders.at(bulkhead::sim::kStoreFolder);
  bulkhead::sim::StoreSummary summary = tables.summary;
  std::string next_revision;
  AppendPosition(next_revision, bulkhead::applier::Position::After(summary.progress.revision));
  const auto& changes = tables[bulkhead::applier::Table::kChanges];
  summary.holds_half_an_entry = std::any_of(
      changes.lower_bound(next_revision), changes.end(),
      [&](const auto& row) { return tables.ValueAt(row.second, UINT64_MAX) != nullptr; });
  return summary;
}

}  // namespace rocksdb

namespace bulkhead::applier {

using sim::Tables;

absl::StatusOr<std::shared_ptr<Database>> Database::Open(Host& host, const DatabaseOptions& options,
                                                         const std::string& path, bool create) {
  std::shared_ptr<Tables>& tables = options.env->folders[path];
  if (create) tables = std::make_shared<Tables>();
  if (tables->flushed < tables->sequence) {
    sim::Simulator& simulator = *options.env->simulator;
    const uint64_t unflushed = tables->sequence - tables->flushed;
    const uint64_t kept = simulator.Chance(0.5) ? 0 : simulator.Below(unflushed + 1);
    if (kept > 0) simulator.Count("store flushed unasked");
    if (kept < unflushed) simulator.Count("store lost batches");
    tables->RollBackTo(tables->flushed + kept);
  }
  std::shared_ptr<Database> database(new Database(host, path));
  database->db_ = std::make_unique<rocksdb::DB>(rocksdb::DB{tables});
  return database;
}

Database::Database(Host& host, std::string path) : host_(host), path_(std::move(path)) {}

Database::~Database() = default;

bool Database::Get(Table table, std::string_view key, const rocksdb::Snapshot* snapshot,
                   std::string& value) const {
  const Tables::Rows& rows = (*db_->tables)[table];
  const auto row = rows.find(key);
  if (row == rows.end()) return false;
  const std::string* found = Tables::ValueAt(row->second, db_->SequenceOf(snapshot));
  if (found != nullptr) value = *found;
  return found != nullptr;
}

absl::Status Database::Write(Batch& batch) {
  Tables& tables = *db_->tables;
  ++tables.sequence;
  for (const rocksdb::WriteBatch::Row& change : batch.batch_->rows) {
    auto& row = *tables[change.table].try_emplace(change.key).first;
    tables.Toggle(change.table, row);
    row.second.push_front(change.version);
    row.second.front().sequence = tables.sequence;
    tables.Toggle(change.table, row);
  }
  return absl::OkStatus();
}

absl::Status Database::Flush() {
  db_->tables->flushed = db_->tables->sequence;
  return absl::OkStatus();
}

absl::Status Database::Reclaim() { return Flush(); }

absl::Status Database::ReclaimValues() { return absl::OkStatus(); }

void Database::AbandonReclaim() { reclaim_abandoned_ = true; }

const rocksdb::Snapshot* Database::TakeSnapshot() {
  return new rocksdb::Snapshot{db_->tables->sequence};
}

void Database::ReleaseSnapshot(const rocksdb::Snapshot* snapshot) { delete snapshot; }

void Database::FailDamaged(Table table) const {
  host_.Fail(absl::DataLossError("a row of table " + std::to_string(static_cast<int>(table)) +
                                 " is malformed or missing"));
}

Batch::Batch(const Database& database)
    : database_(database), batch_(std::make_unique<rocksdb::WriteBatch>()) {}

// The real store needs `database_`, here and in a cursor.
Batch::~Batch() { (void)database_; }

void Batch::Put(Table table, std::string_view key, std::string_view value) {
  batch_->rows.push_back({table, std::string(key), {.value = std::string(value)}});
  batch_->bytes += key.size() + value.size();
}

void Batch::Delete(Table table, std::string_view key) {
  batch_->rows.push_back({table, std::string(key), {.deleted = true}});
  batch_->bytes += key.size();
}

size_t Batch::bytes() const { return batch_->bytes; }

void Batch::Clear() {
  batch_->rows.clear();
  batch_->bytes = 0;
}

struct TableCursor::Impl {
  // Each stops at the first row that exists at `sequence`: from `row` on, or before `row`.
  void Forward() {
    for (value = nullptr; row != rows.end() && range.Contains(row->first); ++row) {
      value = Tables::ValueAt(row->second, sequence);
      if (value != nullptr) return;
    }
  }

  void Backward() {
    for (value = nullptr; value == nullptr && row != rows.begin();) {
      if ((--row)->first < range.begin) return;
      if (range.Contains(row->first)) value = Tables::ValueAt(row->second, sequence);
    }
  }

  const Tables::Rows& rows;
  KeyRange range;
  uint64_t sequence = 0;
  Tables::Rows::const_iterator row;
  const std::string* value = nullptr;
};

TableCursor::TableCursor(const Database& database, Table table, KeyRange range,
                         const Options& options)
    : database_(database),
      impl_(new Impl{(*database.db_->tables)[table], std::move(range),
                     database.db_->SequenceOf(options.snapshot)}) {}

TableCursor::~TableCursor() { (void)database_; }

bool TableCursor::First() { return SeekAtOrAfter(impl_->range.begin); }

bool TableCursor::Last() {
  const std::string& end = impl_->range.end;
  impl_->row = end.empty() ? impl_->rows.end() : impl_->rows.lower_bound(end);
  return Previous();
}

bool TableCursor::SeekAtOrAfter(std::string_view key) {
  impl_->row = impl_->rows.lower_bound(std::max<std::string_view>(key, impl_->range.begin));
  impl_->Forward();
  return Moved();
}

bool TableCursor::SeekAtOrBefore(std::string_view key) {
  impl_->row = impl_->rows.upper_bound(key);
  return Previous();
}

bool TableCursor::Next() {
  ++impl_->row;
  impl_->Forward();
  return Moved();
}

bool TableCursor::Previous() {
  impl_->Backward();
  return Moved();
}

std::string_view TableCursor::key() const { return impl_->row->first; }

std::string_view TableCursor::value() const { return *impl_->value; }

bool TableCursor::Moved() { return valid_ = impl_->value != nullptr; }

StoreDirectory::StoreDirectory(Host& host, const DatabaseOptions& options, std::string path)
    : host_(host), options_(options), env_(*options.env), path_(std::move(path)) {}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Open() {
  std::erase_if(env_.folders, [](const auto& each) { return each.first != sim::kStoreFolder; });
  if (env_.is_damaged) return absl::DataLossError("the store is damaged");
  return Database::Open(host_, options_, sim::kStoreFolder, /*create=*/env_.folders.empty());
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Stage(uint64_t generation) const {
  return Database::Open(host_, options_, std::to_string(generation), /*create=*/true);
}

void StoreDirectory::Discard(uint64_t generation) const {
  env_.folders.erase(std::to_string(generation));
}

absl::StatusOr<std::shared_ptr<Database>> StoreDirectory::Activate(uint64_t generation) {
  env_.folders[sim::kStoreFolder] = env_.folders.at(std::to_string(generation));
  Discard(generation);
  return Database::Open(host_, options_, sim::kStoreFolder, /*create=*/false);
}

MendState StoreDirectory::ReadMendState() const { return env_.mend; }

absl::Status StoreDirectory::WriteMendState(const MendState& state) const {
  env_.mend = state;
  return absl::OkStatus();
}

absl::Status StoreDirectory::SetAside(const std::string& /*reason*/) const {
  env_.folders.clear();
  env_.is_damaged = false;
  env_.holds_set_aside = true;
  return absl::OkStatus();
}

bool StoreDirectory::HoldsSetAside(std::chrono::seconds /*age_max*/) const {
  return env_.holds_set_aside;
}

}  // namespace bulkhead::applier
