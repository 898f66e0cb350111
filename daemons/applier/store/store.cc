#include "daemons/applier/store/store.h"

#include <algorithm>
#include <cstring>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/meter.h"
#include "daemons/applier/store/roll_back.h"
#include "shared/base/check.h"
#include "shared/ipc/events.h"

namespace bulkhead::applier {
namespace {

// A batch is committed after the entry that takes it past this, if its turn has not ended by then.
constexpr size_t kBatchBytesMax = 256 << 10;
// Events beyond this size are skipped. Only a revision that replaces or deletes much reaches it.
constexpr size_t kEventBytesMax = 8 << 20;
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
  long_entry_.reset();
  revision_open_ = in_entry_ = entry_wrote_meta_ = dirty_ = false;
  progress_ = {};
  if (database_->Get(Table::kMeta, MetaKey(MetaTag::kProgress), nullptr, buffer_)) {
    database_->Verify(progress_.Decode(buffer_), Table::kMeta);
  }
  head_ = Position::After(progress_.revision);
  if (database_->writable()) {
    if (const absl::Status status = RollBack(database_, revision()); !status.ok())
      host_.Fail(status);
  } else {
    head_ = {Finder::kNever, 0};  // Half an entry may follow, so every read is a read of the past.
  }
  key_counts_.Load(database_, progress_);
}

const rocksdb::Snapshot* Store::ReadersSnapshot() const {
  return suspended() ? long_entry_->before->snapshot() : nullptr;
}

const Record* Store::Find(std::string_view key) {
  if (const auto row = uncommitted_.find(ToAbsl(key)); row != uncommitted_.end())
    return row->second;
  if (fetched_key_ != key) {
    fetched_key_ = key;
    if (!database_->Get(Table::kLatest, key, ReadersSnapshot(), found_bytes_)) found_bytes_.clear();
  }
  if (found_bytes_.empty()) return nullptr;
  database_->Verify(found_.Decode(key, found_bytes_), Table::kLatest);
  return &found_;
}

// A current record's value is never purged, so this needs no snapshot.
const Record& Store::WithValue(const Record& found) {
  if (found.has_value()) return found;
  if (std::exchange(large_value_position_, found.position()) != found.position()) {
    std::string key;
    AppendPosition(key, found.position());
    database_->Verify(database_->Get(Table::kValues, key, nullptr, large_value_), Table::kValues);
  }
  with_value_ = found;
  with_value_.value = large_value_;
  database_->Verify(with_value_.has_value(), Table::kValues);
  return with_value_;
}

void Store::Put(std::string_view key, std::string_view value, int64_t lease,
                const Record* previous) {
  const Position position = NextPosition();
  Record record{
      .key = key,
      .create_revision = previous != nullptr ? previous->create_revision : position.revision,
      .mod_revision = position.revision,
      .sub = position.sub,
      .version = previous != nullptr ? previous->version + 1 : 1,
      .value = value,
      .lease = lease};
  record.Seal();
  progress_.logical_bytes += record.LogicalBytes();
  progress_.digest.Fold({record.KeyValueSize(), record.crc});
  meter::CountPut(key.size() + value.size());
  RecordChange(position, key, &record, previous);
}

bool Store::Delete(std::string_view key) {
  const Record* previous = Find(key);
  if (previous != nullptr) Remove(*previous);
  return previous != nullptr;
}

bool Store::DeleteRange(int64_t& deleted, KeyRange& unread, Budget& budget) {
  if (unread.empty()) return true;
  if (!uncommitted_.empty())
    WritePartOfEntry();  // So that the cursor sees the entry's own changes.
  return DeleteEach(Table::kLatest, unread, budget,
                    [&](std::string_view key, std::string_view row) {
                      database_->Verify(found_.Decode(key, row), Table::kLatest);
                      Remove(found_);
                      ++deleted;
                    });
}

bool Store::DeleteLeaseKeys(int64_t lease, std::string& next_key, Budget& budget) {
  KeyRange unread = KeyRange::WithPrefix(MetaKey(MetaTag::kLeaseKey, lease));
  const size_t prefix_size = unread.begin.size();
  unread.begin += next_key;
  const bool finished =
      DeleteEach(Table::kMeta, unread, budget, [&](std::string_view key, std::string_view) {
        Delete(key.substr(prefix_size));
        budget.SpendOnLookup(0);
      });
  next_key = unread.begin.substr(prefix_size);
  return finished;
}

bool Store::DeleteEach(Table table, KeyRange& unread, Budget& budget,
                       absl::FunctionRef<void(std::string_view, std::string_view)> remove) {
  TableCursor rows(
      *database_, table, unread,
      {.fill_cache = false, .deleted_runs = TableCursor::Options::DeletedRuns::kReport});
  budget.SpendOnLookup(0);
  for (rows.First(); rows.valid();) {
    if (rows.on_deleted_row()) {
      budget.Spend(Budget::kDeletedRunCost);
    } else {
      const size_t event_bytes = events_.bytes.size();
      remove(rows.key(), rows.value());
      budget.SpendOnLookup(rows.key().size() + (events_.bytes.size() - event_bytes));
    }
    if (rows.Next() && budget.exhausted()) {
      unread.begin = rows.key();
      return false;
    }
  }
  return true;
}

void Store::Remove(const Record& previous) {
  const Position position = NextPosition();
  progress_.logical_bytes += kChangeBytes + previous.key.size();
  progress_.digest.Fold({HashBytes(0, previous.key)});
  RecordChange(position, previous.key, nullptr, &previous);
}

Position Store::NextPosition() {
  CHECK(!suspended());
  if (!revision_open_) head_ = {++progress_.revision, 0};
  revision_open_ = true;
  in_entry_ = true;
  return std::exchange(head_, head_.Next());
}

void Store::RecordChange(Position position, std::string_view key, const Record* record,
                         const Record* previous) {
  writer_.Write(*batch_, position, key, record, previous);
  const int keys_added = (record != nullptr ? 1 : 0) - (previous != nullptr ? 1 : 0);
  progress_.keys += keys_added;
  key_counts_.OnChange(key, keys_added);
  ++changes_written_;
  if (events_wanted_) AddEvent(position.revision, key, record, previous);
  Remember(key, record);
}

void Store::AddEvent(int64_t revision, std::string_view key, const Record* record,
                     const Record* previous) {
  if (events_.empty()) events_.first_revision = revision;
  events_.last_revision = revision;
  // An event's prev_kv is from the revision before. For the rare key that changes twice in one
  // revision we no longer have that at hand, but history does.
  const bool changed_twice = previous != nullptr && previous->mod_revision == revision;
  if (changed_twice || events_.bytes.size() > kEventBytesMax) events_.skipped = true;
  if (events_.skipped) return;

  std::string& kv = buffer_;
  std::string& prev_kv = second_buffer_;
  kv.clear();
  prev_kv.clear();
  if (record != nullptr) {
    record->AppendKeyValue(kv);
  } else {
    AppendDeletedKeyValue(kv, key, revision);
  }
  if (previous != nullptr) WithValue(*previous).AppendKeyValue(prev_kv);
  ipc::AppendEvent(events_.bytes, revision, record == nullptr, key, kv, prev_kv);
}

void Store::WantEvents(bool wanted) {
  if (long_entry_ && wanted && !events_wanted_) long_entry_->missed_events = true;
  events_wanted_ = wanted;
}

void Store::ClearEvents() {
  events_.first_revision = events_.last_revision = 0;
  events_.skipped = false;
  events_.bytes.clear();
  if (events_.bytes.capacity() > kEventBytesKept) events_.bytes.shrink_to_fit();
}

void Store::Remember(std::string_view key, const Record* record) {
  const auto keep = [this](std::string_view bytes) {
    char* const copy = static_cast<char*>(arena_.allocate(bytes.size() + 1, 1));
    std::copy(bytes.begin(), bytes.end(), copy);
    return std::string_view(copy, bytes.size());
  };
  key = keep(key);
  Record* copy = nullptr;
  if (record != nullptr) {
    copy = new (arena_.allocate(sizeof(Record), alignof(Record))) Record(*record);
    copy->key = key;
    copy->value = keep(record->value);
  }
  uncommitted_[ToAbsl(key)] = copy;
}

void Store::ForEachLeaseKey(int64_t lease, absl::FunctionRef<void(std::string_view)> visit) {
  Commit();
  ForEachMeta(MetaKey(MetaTag::kLeaseKey, lease), [&](std::string_view key, std::string_view) {
    visit(key);
    return true;
  });
}

void Store::PutMeta(std::string_view key, std::string_view value) {
  in_entry_ = entry_wrote_meta_ = true;
  batch_->Put(Table::kMeta, key, value);
}

void Store::DeleteMeta(std::string_view key) {
  in_entry_ = entry_wrote_meta_ = true;
  batch_->Delete(Table::kMeta, key);
}

void Store::ForEachMeta(std::string_view prefix,
                        absl::FunctionRef<bool(std::string_view, std::string_view)> visit) const {
  TableCursor rows(*database_, Table::kMeta, KeyRange::WithPrefix(prefix),
                   {.snapshot = ReadersSnapshot()});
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
  writer_.DeleteChange(*batch_, {provisional, 0}, /*is_large=*/false);
  writer_.PutChange(*batch_, {settled, 0}, Change());
}

RunningDigest& Store::ChangeDigest() {
  CHECK(!suspended());
  dirty_ = true;
  return progress_.digest;
}

void Store::FinishEntry(uint64_t index, uint64_t term) {
  FinishRevision();
  progress_.applied_index = index;
  progress_.applied_term = term;
  in_entry_ = entry_wrote_meta_ = false;
  dirty_ = true;
  if (long_entry_) FinishLongEntry();
  if (batch_->bytes() > kBatchBytesMax) Commit();
}

// ---- Long entries ----

// The events of earlier entries are set aside, so that `events_` holds only this entry's.
void Store::BeginLongEntry() {
  if (long_entry_) return;
  Commit();
  long_entry_ = LongEntry{.progress = progress_, .events = std::exchange(events_, {})};
}

void Store::WritePartOfEntry() {
  CHECK(long_entry_.has_value());
  CHECK(!entry_wrote_meta_);
  std::shared_ptr<const View>& before = long_entry_->before;
  if (before == nullptr) {
    before = std::make_shared<View>(database_, Position::After(long_entry_->progress.revision),
                                    /*pinned=*/true);
  }
  Write(*batch_);
  batch_->Clear();
  ForgetUncommitted();
}

void Store::Suspend() {
  BeginLongEntry();
  WritePartOfEntry();
  SwapWithLongEntry();
}

void Store::Resume() {
  CHECK(suspended());
  CHECK(events_.empty());
  SwapWithLongEntry();
  ForgetUncommitted();  // What Find has cached is from before the entry.
}

void Store::SwapWithLongEntry() {
  LongEntry& entry = *long_entry_;
  entry.suspended = !entry.suspended;
  std::swap(progress_, entry.progress);
  std::swap(revision_open_, entry.revision_open);
  std::swap(events_, entry.events);
}

void Store::FinishLongEntry() {
  LongEntry entry = *std::exchange(long_entry_, std::nullopt);
  if (entry.missed_events && revision() > entry.progress.revision) {
    events_ = {entry.progress.revision + 1, revision(), {}, /*skipped=*/true};
  }
  const EventRun own = std::exchange(events_, std::move(entry.events));
  if (own.empty()) return;
  if (events_.empty()) events_.first_revision = own.first_revision;
  events_.last_revision = own.last_revision;
  events_.skipped |= own.skipped;
  if (!events_.skipped) events_.bytes += own.bytes;
}

// ---- Batches ----

void Store::Commit() {
  if (suspended()) return;
  CHECK(!in_entry_);
  if (!std::exchange(dirty_, false)) return;
  WriteWithProgress(*batch_);
  batch_->Clear();
  ForgetUncommitted();
}

void Store::CommitPurge(Batch& deletions, const PurgeProgress& purge, uint64_t bytes_freed) {
  CHECK(!long_entry_);
  Commit();
  progress_.purge = purge;
  progress_.logical_bytes -= bytes_freed;
  WriteWithProgress(deletions);
}

void Store::WriteWithProgress(Batch& batch) {
  key_counts_.Save(batch, progress_);
  buffer_.clear();
  progress_.Encode(buffer_);
  batch.Put(Table::kMeta, MetaKey(MetaTag::kProgress), buffer_);
  Write(batch);
}

void Store::Write(Batch& batch) {
  const metrics::Stopwatch stopwatch;
  if (const absl::Status status = database_->Write(batch); !status.ok()) host_.Fail(status);
  meter::commits.Observe(stopwatch.Elapsed());
}

void Store::ForgetUncommitted() {
  uncommitted_.clear();
  fetched_key_.reset();
  large_value_position_.reset();
  arena_.release();
}

const std::shared_ptr<Database>& Store::CommittedDatabase() {
  Commit();
  return database_;
}

View Store::Read() {
  if (suspended()) return View(long_entry_->before);
  Commit();
  return {database_, head_, /*pinned=*/false};
}

std::shared_ptr<const View> Store::Pin() {
  if (suspended()) return long_entry_->before;
  Commit();
  return std::make_shared<View>(database_, head_, /*pinned=*/true);
}

}  // namespace bulkhead::applier
