#include "daemons/applier/store/converter.h"

#include <algorithm>
#include <optional>

#include "daemons/applier/store/change_writer.h"
#include "daemons/applier/store/format1.h"
#include "daemons/applier/store/view.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kBatchBytes = 1 << 20;

class Converter {
 public:
  Converter(const Database& from, Database& to, absl::FunctionRef<void(int)> report)
      : from_(from), to_(to), report_(report), batch_(to) {}

  absl::Status Run() {
    if (from_.Get(Table::kMeta, MetaKey(MetaTag::kProgress), nullptr, row_)) {
      from_.Verify(progress_.Decode(row_), Table::kMeta);
    }
    RETURN_IF_ERROR(Convert(Table::kMeta, &Converter::AddMeta));
    RETURN_IF_ERROR(Convert(Table::kLatest, &Converter::AddLatest));
    RETURN_IF_ERROR(Convert(Table::kOlder, &Converter::AddOlder));
    RETURN_IF_ERROR(Convert(Table::kChanges, &Converter::AddChange));
    // Each put has found a record of its own. So if the counts agree, each record has its put.
    from_.Verify(keys_ == progress_.keys, Table::kLatest);
    from_.Verify(puts_ == records_, Table::kChanges);
    RETURN_IF_ERROR(to_.Write(batch_));
    return to_.Flush();
  }

 private:
  using Add = void (Converter::*)(std::string_view key, std::string_view value);

  absl::Status Convert(Table table, Add add) {
    TableCursor rows(from_, table, {}, {.fill_cache = false});
    for (rows.First(); rows.valid(); rows.Next()) {
      (this->*add)(rows.key(), rows.value());
      if (batch_.bytes() < kBatchBytes) continue;
      RETURN_IF_ERROR(to_.Write(batch_));
      batch_.Clear();
      // Every record is read twice: for the index, and for its change.
      report_(static_cast<int>(std::min<uint64_t>(50 * bytes_read_ / progress_.logical_bytes, 99)));
    }
    return absl::OkStatus();
  }

  void AddMeta(std::string_view key, std::string_view value) {
    batch_.Put(Table::kMeta, key, value);
  }

  void AddLatest(std::string_view key, std::string_view value) {
    ++keys_;
    ++records_;
    writer_.PutLatest(batch_, Decode(Table::kLatest, key, value));
  }

  void AddOlder(std::string_view row_key, std::string_view value) {
    Position replaced_at;
    from_.Verify(DecodeOlderKey(row_key, key_, replaced_at), Table::kOlder);
    ++records_;
    writer_.PutOlder(batch_, Decode(Table::kOlder, key_, value), replaced_at);
  }

  void AddChange(std::string_view row_key, std::string_view value) {
    const std::optional<Position> position = DecodePosition(row_key);
    Change change;
    from_.Verify(position && format1::DecodeChange(value, change), Table::kChanges);
    // The size of the replaced value is not at hand, but the size of its record bounds it.
    change.replaced_is_large = change.replaced_bytes > change.key.size() + kSmallValueBytesMax;
    if (change.is_put()) {
      ++puts_;
      change.record = FindPut(change.key, *position);
    }
    writer_.PutChange(batch_, *position, change);
  }

  // Table::kOlder comes first, or a large current record would be read for every earlier put.
  Record FindPut(std::string_view key, Position position) {
    if (!older_) older_.emplace(from_, Table::kOlder, KeyRange{}, TableCursor::Options{});
    const bool replaced = SeekOlder(*older_, key, position.Next(), key_).has_value();
    const Table table = replaced ? Table::kOlder : Table::kLatest;
    from_.Verify(replaced || from_.Get(table, key, nullptr, row_), table);
    const Record record = Decode(table, key, replaced ? older_->value() : row_);
    from_.Verify(record.position() == position, table);
    return record;
  }

  Record Decode(Table table, std::string_view key, std::string_view value) {
    Record record;
    from_.Verify(format1::DecodeRecord(key, value, record), table);
    bytes_read_ += record.LogicalBytes();
    return record;
  }

  const Database& from_;
  Database& to_;
  const absl::FunctionRef<void(int)> report_;
  Batch batch_;
  ChangeWriter writer_;
  Progress progress_;
  std::optional<TableCursor> older_;
  uint64_t keys_ = 0;
  uint64_t records_ = 0;
  uint64_t puts_ = 0;
  uint64_t bytes_read_ = 0;
  std::string key_;
  std::string row_;
};

}  // namespace

absl::Status ConvertFromFormat1(const Database& from, Database& to,
                                absl::FunctionRef<void(int)> report) {
  return Converter(from, to, report).Run();
}

}  // namespace bulkhead::applier
