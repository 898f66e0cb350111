#include "daemons/applier/store/store.h"

#include <algorithm>
#include <cstring>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "shared/base/check.h"
#include "shared/ipc/events.h"

namespace bulkhead::applier {
namespace {

// A batch is committed after the entry that takes it past this, if its turn has not ended by then.
constexpr size_t kBatchBytesMax = 256 << 10;
// Events beyond this size are skipped. Only a revision that deletes very many keys reaches it.
constexpr size_t kEventBytesMax = 32 << 20;
constexpr size_t kEventBytesKept = 4 << 20;
// More than a cluster is likely to have written since its snapshot: 11 days at 1,000 a second.
constexpr int64_t kBumpWithoutClock = 1'000'000'000;

}  // namespace

Store::Store(Host& host, int64_t bucket_keys)
    : host_(host),
      key_counts_(bucket_keys),
      arena_block_(kBatchBytesMax),
      arena_(arena_block_.data(), arena_block_.size()) {}

void Store::Load(std::shared_ptr<Database> database) {
  batch_.emplace(*database);
  database_ = std::move(database);
  ForgetUncommitted();
  ClearEvents();
  progress_ = {};
  if (database_->Get(Table::kMeta, MetaKey(MetaTag::kProgress), nullptr, value_bytes_)) {
    database_->Verify(progress_.Decode(value_bytes_), Table::kMeta);
  }
  head_ = Position::After(progress_.revision);
  key_counts_.Load(database_, progress_);
}

const Record* Store::Find(std::string_view key) {
  std::string_view stored;
  if (const auto row = uncommitted_.find(ToAbsl(key)); row != uncommitted_.end()) {
    stored = row->second;
    if (stored.empty()) return nullptr;
  } else {
    if (fetched_key_ != key) {
      fetched_key_ = key;
      if (!database_->Get(Table::kLatest, key, nullptr, found_bytes_)) found_bytes_.clear();
    }
    stored = found_bytes_;
    if (stored.empty()) return nullptr;
  }
  database_->Verify(found_.Decode(key, stored), Table::kLatest);
  return &found_;
}

void Store::Put(std::string_view key, std::string_view value, int64_t lease,
                const Record* previous) {
  const Position position = NextPosition();
  Record record{
      .create_revision = previous != nullptr ? previous->create_revision : position.revision,
      .mod_revision = position.revision,
      .sub = position.sub,
      .version = previous != nullptr ? previous->version + 1 : 1,
      .value = value,
      .lease = lease};
  record_bytes_.clear();
  record.Encode(record_bytes_);
  CHECK(record.Decode(key, record_bytes_));
  batch_->Put(Table::kLatest, key, record.stored);
  unsorted_puts_.push_back(Remember(key, record.stored));
  progress_.logical_bytes += record.LogicalBytes();
  if (previous == nullptr) ++progress_.keys;
  meter::CountPut(key.size() + value.size());
  MoveLease(key, previous != nullptr ? previous->lease : 0, lease);
  RecordChange(position, &record, previous);
}

bool Store::Delete(std::string_view key) {
  const Record* previous = Find(key);
  if (previous != nullptr) Remove(*previous);
  return previous != nullptr;
}

int64_t Store::DeleteRange(const KeyRange& range) {
  if (range.empty()) return 0;
  PrepareScan();
  sorted_puts_.insert(unsorted_puts_.begin(), unsorted_puts_.end());
  unsorted_puts_.clear();
  // This entry's own puts, which the cursor cannot see, with the lowest key last.
  std::vector<std::string_view> fresh;
  auto put = sorted_puts_.lower_bound(std::string_view(range.begin));
  while (put != sorted_puts_.end() && range.Contains(*put)) {
    fresh.push_back(*put);
    put = sorted_puts_.erase(put);
  }
  std::reverse(fresh.begin(), fresh.end());

  int64_t deleted = 0;
  TableCursor rows(*database_, Table::kLatest, range, {});
  for (rows.First(); rows.valid() || !fresh.empty();) {
    if (!fresh.empty() && (!rows.valid() || fresh.back() <= rows.key())) {
      deleted += Delete(fresh.back()) ? 1 : 0;
      fresh.pop_back();
      continue;
    }
    if (!uncommitted_.contains(ToAbsl(rows.key()))) {
      database_->Verify(found_.Decode(rows.key(), rows.value()), Table::kLatest);
      Remove(found_);
      ++deleted;
    }
    rows.Next();
  }
  return deleted;
}

void Store::Remove(const Record& previous) {
  const Position position = NextPosition();
  batch_->Delete(Table::kLatest, previous.key);
  Remember(previous.key, {});
  --progress_.keys;
  progress_.logical_bytes += kChangeBytes + previous.key.size();
  MoveLease(previous.key, previous.lease, 0);
  RecordChange(position, nullptr, &previous);
}

Position Store::NextPosition() {
  if (!revision_open_) head_ = {++progress_.revision, 0};
  revision_open_ = true;
  in_entry_ = true;
  return std::exchange(head_, head_.Next());
}

void Store::RecordChange(Position position, const Record* record, const Record* previous) {
  Change change{.key = record != nullptr ? record->key : previous->key,
                .is_delete = record == nullptr};
  if (record != nullptr) {
    change.checksum = record->Checksum();
    progress_.digest.Fold({change.checksum.size, change.checksum.crc});
  } else {
    progress_.digest.Fold({HashBytes(0, change.key)});
  }
  if (previous != nullptr) {
    change.replaced = previous->position();
    change.replaced_bytes = previous->LogicalBytes();
    key_bytes_.clear();
    AppendOlderKey(key_bytes_, change.key, position);
    batch_->Put(Table::kOlder, key_bytes_, previous->stored);
  }
  key_bytes_.clear();
  AppendPosition(key_bytes_, position);
  value_bytes_.clear();
  change.Encode(value_bytes_);
  batch_->Put(Table::kChanges, key_bytes_, value_bytes_);
  key_counts_.OnChange(change.key, change.KeysAdded());
  if (events_wanted_) AddEvent(position.revision, record, previous);
}

void Store::MoveLease(std::string_view key, int64_t from, int64_t to) {
  if (from == to) return;
  const auto row = [&](int64_t lease) -> const std::string& {
    return key_bytes_.assign(MetaKey(MetaTag::kLeaseKey, lease)).append(key);
  };
  if (from != 0) batch_->Delete(Table::kMeta, row(from));
  if (to != 0) batch_->Put(Table::kMeta, row(to), {});
}

void Store::AddEvent(int64_t revision, const Record* record, const Record* previous) {
  if (events_.empty()) events_.first_revision = revision;
  events_.last_revision = revision;
  // An event's prev_kv is from the revision before. For the rare key that changes twice in one
  // revision we no longer have that at hand, but history does.
  const bool changed_twice = previous != nullptr && previous->mod_revision == revision;
  if (changed_twice || events_.bytes.size() > kEventBytesMax) events_.skipped = true;
  if (events_.skipped) return;

  const std::string_view key = record != nullptr ? record->key : previous->key;
  key_bytes_.clear();
  value_bytes_.clear();
  if (record != nullptr) {
    record->AppendKeyValue(key_bytes_);
  } else {
    AppendDeletedKeyValue(key_bytes_, key, revision);
  }
  if (previous != nullptr) previous->AppendKeyValue(value_bytes_);
  ipc::AppendEvent(events_.bytes, revision, record == nullptr, key, key_bytes_, value_bytes_);
}

void Store::ClearEvents() {
  events_.first_revision = events_.last_revision = 0;
  events_.skipped = false;
  events_.bytes.clear();
  if (events_.bytes.capacity() > kEventBytesKept) events_.bytes.shrink_to_fit();
}

std::string_view Store::Remember(std::string_view key, std::string_view stored) {
  char* copy = static_cast<char*>(arena_.allocate(key.size() + stored.size() + 1, 1));
  std::copy(stored.begin(), stored.end(), std::copy(key.begin(), key.end(), copy));
  uncommitted_[absl::string_view(copy, key.size())] = {copy + key.size(), stored.size()};
  return {copy, key.size()};
}

void Store::PrepareScan() {
  if (batch_has_finished_entries_) Commit();
}

void Store::ForEachLeaseKey(int64_t lease, absl::FunctionRef<void(std::string_view)> visit) {
  PrepareScan();
  ForEachMeta(MetaKey(MetaTag::kLeaseKey, lease), [&](std::string_view key, std::string_view) {
    visit(key);
    return true;
  });
}

void Store::PutMeta(std::string_view key, std::string_view value) {
  in_entry_ = true;
  batch_->Put(Table::kMeta, key, value);
}

void Store::DeleteMeta(std::string_view key) {
  in_entry_ = true;
  batch_->Delete(Table::kMeta, key);
}

void Store::ForEachMeta(std::string_view prefix,
                        absl::FunctionRef<bool(std::string_view, std::string_view)> visit) const {
  TableCursor rows(*database_, Table::kMeta, KeyRange::WithPrefix(prefix), {});
  for (rows.First(); rows.valid(); rows.Next()) {
    database_->Verify(visit(rows.key().substr(prefix.size()), rows.value()), Table::kMeta);
  }
}

void Store::SettleRestoredRevision(int64_t clock_revision) {
  const int64_t provisional = std::exchange(progress_.provisional_revision, 0);
  if (provisional == 0) return;
  in_entry_ = true;
  const int64_t settled =
      clock_revision > revision() ? clock_revision : revision() + kBumpWithoutClock;
  progress_.revision = progress_.compact_revision = settled;
  head_ = Position::After(settled);
  key_bytes_.clear();
  AppendPosition(key_bytes_, {provisional, 0});
  batch_->Delete(Table::kChanges, key_bytes_);
  key_bytes_.clear();
  AppendPosition(key_bytes_, {settled, 0});
  value_bytes_.clear();
  Change().Encode(value_bytes_);
  batch_->Put(Table::kChanges, key_bytes_, value_bytes_);
}

void Store::FinishEntry(uint64_t index, uint64_t term) {
  FinishRevision();
  progress_.applied_index = index;
  progress_.applied_term = term;
  in_entry_ = false;
  batch_has_finished_entries_ = true;
  dirty_ = true;
  if (batch_->bytes() > kBatchBytesMax) Commit();
}

void Store::Commit() {
  CHECK(!in_entry_);
  if (!dirty_) return;
  Write(*batch_);
  batch_->Clear();
  ForgetUncommitted();
}

void Store::CommitPurge(Batch& deletions, const PurgeProgress& purge, uint64_t bytes_freed) {
  Commit();
  progress_.purge = purge;
  progress_.logical_bytes -= bytes_freed;
  Write(deletions);
}

void Store::Write(Batch& batch) {
  key_counts_.Save(batch, progress_);
  value_bytes_.clear();
  progress_.Encode(value_bytes_);
  batch.Put(Table::kMeta, MetaKey(MetaTag::kProgress), value_bytes_);
  const metrics::Stopwatch stopwatch;
  if (const absl::Status status = database_->Write(batch); !status.ok()) host_.Fail(status);
  meter::commits.Observe(stopwatch.Elapsed());
}

void Store::ForgetUncommitted() {
  uncommitted_.clear();
  fetched_key_.reset();
  unsorted_puts_.clear();
  sorted_puts_.clear();
  arena_.release();
  batch_has_finished_entries_ = false;
  dirty_ = false;
}

const std::shared_ptr<Database>& Store::CommittedDatabase() {
  Commit();
  return database_;
}

View Store::Read() {
  Commit();
  return {database_, head_, /*pinned=*/false};
}

std::shared_ptr<const View> Store::Pin() {
  Commit();
  return std::make_shared<View>(database_, head_, /*pinned=*/true);
}

}  // namespace bulkhead::applier
