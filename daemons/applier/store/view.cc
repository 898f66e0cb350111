#include "daemons/applier/store/view.h"

namespace bulkhead::applier {
namespace {

KeyRange OlderRange(const KeyRange& keys) {
  KeyRange rows;
  AppendOlderPrefix(rows.begin, keys.begin);
  if (!keys.end.empty()) AppendOlderPrefix(rows.end, keys.end);
  return rows;
}

// A large value this many revisions or fewer after the last is probably the next in its table.
constexpr int64_t kNeighbourRevisions = 4;

size_t RowBytes(const TableCursor& rows) {
  return rows.valid() ? rows.key().size() + rows.value().size() : 0;
}

}  // namespace

const Record& ValueReader::Load(const Record& record) {
  if (record.has_value()) return record;
  const Position position = record.position();
  record_ = record;
  record_.value = record.is_large() ? ReadLarge(position) : ReadPut(position).value;
  view_.database().Verify(record_.has_value(),
                          record.is_large() ? Table::kValues : Table::kChanges);
  bytes_read_ += record_.value_size;
  return record_;
}

const Record& ValueReader::ReadPut(Position position) {
  key_.clear();
  AppendPosition(key_, position);
  ++lookups_;
  const bool found = view_.database().Get(Table::kChanges, key_, view_.snapshot(), row_);
  view_.database().Verify(found && change_.Decode(row_) && change_.is_put(), Table::kChanges);
  return change_.record;
}

std::string_view ValueReader::ReadLarge(Position position) {
  const Database& database = view_.database();
  key_.clear();
  AppendPosition(key_, position);
  const Position last = std::exchange(last_, position);
  const bool is_neighbour =
      sweeps_ || (last < position && position.revision - last.revision <= kNeighbourRevisions);
  const bool may_step = std::exchange(cursor_is_at_last_, is_neighbour);
  if (!is_neighbour) {
    ++lookups_;
    database.Verify(database.Get(Table::kValues, key_, view_.snapshot(), value_), Table::kValues);
    return value_;
  }
  if (!cursor_) {
    cursor_.emplace(database, Table::kValues, KeyRange{},
                    TableCursor::Options{.snapshot = view_.snapshot(),
                                         .fill_cache = view_.snapshot() == nullptr});
  }
  if (!(may_step && cursor_->Next() && cursor_->key() == key_)) {
    ++lookups_;
    database.Verify(cursor_->SeekAtOrAfter(key_) && cursor_->key() == key_, Table::kValues);
  }
  return cursor_->value();
}

void ValueReader::Charge(Budget& budget) {
  for (; lookups_ > 0; --lookups_) budget.SpendOnLookup(0);
  if (bytes_read_ > 0) budget.SpendOnRow(std::exchange(bytes_read_, 0));
}

std::optional<Position> SeekOlder(TableCursor& older, std::string_view key, Position at,
                                  std::string& scratch) {
  scratch.clear();
  AppendOlderPrefix(scratch, key);
  const size_t prefix_size = scratch.size();
  AppendPosition(scratch, at);
  if (!older.SeekAtOrAfter(scratch)) return std::nullopt;
  if (!older.key().starts_with(std::string_view(scratch).substr(0, prefix_size))) return {};
  return DecodePosition(older.key().substr(prefix_size));
}

const Record* Finder::Find(std::string_view key, Position at) {
  const Database& database = view_.database();
  replaced_in_ = kNever;
  if (database.Get(Table::kLatest, key, view_.snapshot(), buffer_)) {
    bytes_read_ += buffer_.size();
    database.Verify(record_.Decode(key, buffer_), Table::kLatest);
    if (record_.position() < at) return &record_;
  }
  if (at >= view_.head()) return nullptr;
  if (!older_) {
    older_.emplace(database, Table::kOlder, KeyRange{},
                   TableCursor::Options{.snapshot = view_.snapshot()});
  }
  const std::optional<Position> replaced = SeekOlder(*older_, key, at, buffer_);
  bytes_read_ += RowBytes(*older_);
  if (!replaced) return nullptr;
  database.Verify(record_.Decode(key, older_->value()), Table::kOlder);
  replaced_in_ = replaced->revision;
  return record_.position() < at ? &record_ : nullptr;
}

int64_t Finder::ReplacedIn(std::string_view key, Position position) {
  const bool found = Find(key, position.Next()) != nullptr && record_.position() == position;
  view_.database().Verify(found, Table::kOlder);
  return replaced_in_;
}

KeyCursor::KeyCursor(const View& view, const KeyRange& range, Position at, bool descending,
                     const Budget& budget)
    : database_(view.database()), at_(at), descending_(descending) {
  if (range.empty()) return;
  // A long scan must not push the keys in use out of the cache.
  using DeletedRuns = TableCursor::Options::DeletedRuns;
  const TableCursor::Options options{
      .snapshot = view.snapshot(),
      .fill_cache = view.snapshot() == nullptr,
      .deleted_runs = budget.is_inline() ? DeletedRuns::kStop : DeletedRuns::kCross};
  TableCursor::Options latest_options = options;
  if (!descending) latest_options.deleted_runs = DeletedRuns::kReport;
  latest_.emplace(database_, Table::kLatest, range, latest_options);
  descending_ ? latest_->Last() : latest_->First();
  if (at >= view.head()) return;
  older_.emplace(database_, Table::kOlder, OlderRange(range), options);
  descending_ ? older_->Last() : older_->First();
  EnterOlderKey();
}

bool KeyCursor::interrupted() const {
  return (latest_ && latest_->interrupted()) || (older_ && older_->interrupted());
}

bool KeyCursor::Next() {
  if (!latest_) return false;
  if (on_latest_) descending_ ? latest_->Previous() : latest_->Next();
  if (on_older_) LeaveOlderKey();
  on_latest_ = latest_->valid();
  on_older_ = older_ && older_->valid();
  if (on_latest_ && on_older_) {
    const int order = latest_->key().compare(older_key_);
    on_latest_ = descending_ ? order >= 0 : order <= 0;
    on_older_ = descending_ ? order <= 0 : order >= 0;
  }
  exists_ = false;
  if (on_latest_ && latest_->on_deleted_row()) {
    bytes_read_ += Budget::kDeletedRunCost;
  } else if (on_latest_) {
    bytes_read_ += RowBytes(*latest_);
    database_.Verify(record_.Decode(latest_->key(), latest_->value()), Table::kLatest);
    exists_ = record_.position() < at_;
  }
  if (on_older_ && !exists_) exists_ = FindOlderRecord();
  return (on_latest_ || on_older_) && !interrupted();
}

bool KeyCursor::FindOlderRecord() {
  const bool already_there = !descending_ && older_position_ >= at_;
  if (!already_there) {
    const bool found = SeekOlder(*older_, older_key_, at_, target_).has_value();
    bytes_read_ += RowBytes(*older_);
    if (!found) return false;
  }
  database_.Verify(record_.Decode(older_key_, older_->value()), Table::kOlder);
  return record_.position() < at_;
}

void KeyCursor::LeaveOlderKey() {
  target_.clear();
  AppendOlderPrefix(target_, older_key_);
  const auto on_same_key = [&] { return older_->valid() && older_->key().starts_with(target_); };
  if (descending_) {
    older_->SeekAtOrBefore(target_);
  } else {
    // A step is cheaper than a seek, and most keys have few versions.
    if (on_same_key()) older_->Next();
    if (on_same_key()) {
      bytes_read_ += RowBytes(*older_);
      older_->SeekAtOrAfter(KeyRange::WithPrefix(target_).end);
    }
  }
  EnterOlderKey();
}

void KeyCursor::EnterOlderKey() {
  if (!older_->valid()) return;
  bytes_read_ += RowBytes(*older_);
  database_.Verify(DecodeOlderKey(older_->key(), older_key_, older_position_), Table::kOlder);
}

ChangeCursor::ChangeCursor(const View& view, Position first, int64_t last_revision)
    : database_(view.database()) {
  first = std::max(first, Position{});
  if (first.revision > last_revision) return;
  KeyRange range;
  AppendPosition(range.begin, first);
  AppendPosition(range.end, Position::After(last_revision));
  rows_.emplace(database_, Table::kChanges, std::move(range),
                TableCursor::Options{.snapshot = view.snapshot(), .fill_cache = false});
}

bool ChangeCursor::Next() {
  if (!rows_ || !(started_ ? rows_->Next() : rows_->First())) return false;
  started_ = true;
  const std::optional<Position> position = DecodePosition(rows_->key());
  database_.Verify(position && change_.Decode(rows_->value()), Table::kChanges);
  position_ = *position;
  return true;
}

}  // namespace bulkhead::applier
