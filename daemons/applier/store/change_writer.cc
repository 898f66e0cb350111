#include "daemons/applier/store/change_writer.h"

namespace bulkhead::applier {

void ChangeWriter::Write(Batch& batch, Position position, std::string_view key,
                         const Record* record, const Record* previous) {
  Change change{.key = key, .is_delete = record == nullptr};
  if (record != nullptr) {
    change.record = *record;
    PutLatest(batch, *record);
  } else {
    batch.Delete(Table::kLatest, key);
  }
  if (previous != nullptr) {
    change.replaced = previous->position();
    change.replaced_bytes = previous->LogicalBytes();
    change.replaced_is_large = previous->is_large();
    PutOlder(batch, *previous, position);
  }
  PutChange(batch, position, change);
  MoveLease(batch, key, previous, record);
}

void ChangeWriter::Undo(Batch& batch, Position position, const Change& change,
                        const Record* previous) {
  if (previous != nullptr) {
    PutLatest(batch, *previous);
    DeleteOlder(batch, change.key, position);
  } else {
    batch.Delete(Table::kLatest, change.key);
  }
  DeleteChange(batch, position, change.record.is_large());
  MoveLease(batch, change.key, change.is_put() ? &change.record : nullptr, previous);
}

void ChangeWriter::PurgeReplaced(Batch& batch, Position position, const Change& change) {
  DeleteOlder(batch, change.key, position);
  DeleteChange(batch, change.replaced, change.replaced_is_large);
}

void ChangeWriter::PutLatest(Batch& batch, const Record& record) {
  row_.clear();
  record.Encode(row_, /*with_value=*/!record.is_large());
  batch.Put(Table::kLatest, record.key, row_);
}

void ChangeWriter::PutOlder(Batch& batch, const Record& record, Position replaced_at) {
  key_.clear();
  AppendOlderKey(key_, record.key, replaced_at);
  row_.clear();
  record.Encode(row_, /*with_value=*/false);
  batch.Put(Table::kOlder, key_, row_);
}

void ChangeWriter::DeleteOlder(Batch& batch, std::string_view key, Position replaced_at) {
  key_.clear();
  AppendOlderKey(key_, key, replaced_at);
  batch.Delete(Table::kOlder, key_);
}

void ChangeWriter::PutChange(Batch& batch, Position position, const Change& change) {
  key_.clear();
  AppendPosition(key_, position);
  row_.clear();
  change.Encode(row_);
  batch.Put(Table::kChanges, key_, row_);
  if (change.record.is_large()) batch.Put(Table::kValues, key_, change.record.value);
}

void ChangeWriter::DeleteChange(Batch& batch, Position position, bool is_large) {
  key_.clear();
  AppendPosition(key_, position);
  batch.Delete(Table::kChanges, key_);
  if (is_large) batch.Delete(Table::kValues, key_);
}

// A key that names a lease has this row even if the lease is gone, as it may be in an import.
void ChangeWriter::MoveLease(Batch& batch, std::string_view key, const Record* from,
                             const Record* to) {
  const int64_t old_lease = from != nullptr ? from->lease : 0;
  const int64_t new_lease = to != nullptr ? to->lease : 0;
  if (old_lease == new_lease) return;
  const auto row = [&](int64_t lease) -> const std::string& {
    return key_.assign(MetaKey(MetaTag::kLeaseKey, lease)).append(key);
  };
  if (old_lease != 0) batch.Delete(Table::kMeta, row(old_lease));
  if (new_lease != 0) batch.Put(Table::kMeta, row(new_lease), {});
}

}  // namespace bulkhead::applier
