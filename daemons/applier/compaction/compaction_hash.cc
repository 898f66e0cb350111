#include "daemons/applier/compaction/compaction_hash.h"

#include <algorithm>

#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {
namespace {

uint64_t Pack(const RecordChecksum& checksum) {
  return uint64_t{checksum.size} << 32 | checksum.crc;
}

}  // namespace

CompactionHasher::CompactionHasher(const Progress& progress, int64_t previous, size_t replaced_max)
    : replaced_max_(replaced_max),
      result_{EmptyKvHash(), previous, progress.compact_revision},
      next_(Position::After(progress.purge.finished)),
      by_lookup_(progress.compact_revision, previous, /*for_compaction=*/true) {}

std::optional<KvHash> CompactionHasher::Step(const View& view, Budget& budget) {
  if (stage_ == Stage::kListReplaced) stage_ = ListReplaced(view, budget);
  if (stage_ == Stage::kJoin) stage_ = Join(view, budget);
  if (stage_ == Stage::kCheck) stage_ = Check(view, budget);
  if (stage_ == Stage::kDone) return result_;
  if (stage_ != Stage::kLookUp) return std::nullopt;
  replaced_.clear();
  return by_lookup_.Step(view, budget);
}

CompactionHasher::Stage CompactionHasher::ListReplaced(const View& view, Budget& budget) {
  for (ChangeCursor cursor(view, next_, result_.revision); cursor.Next();) {
    if (budget.exhausted()) return stage_;
    const Change& change = cursor.change();
    budget.SpendOnRow(change.key.size());
    if (change.replaced.revision != 0) replaced_.push_back(change.replaced);
    if (replaced_.size() > replaced_max_) return Stage::kLookUp;
    next_ = cursor.position().Next();
  }
  std::ranges::sort(replaced_);
  next_ = {};
  return Stage::kJoin;
}

CompactionHasher::Stage CompactionHasher::Join(const View& view, Budget& budget) {
  std::string row;
  for (ChangeCursor cursor(view, next_, result_.revision); cursor.Next();) {
    if (budget.exhausted()) return stage_;
    const Position position = cursor.position();
    const Change& change = cursor.change();
    next_ = position.Next();
    const RecordChecksum& checksum = change.checksum;
    budget.SpendOnRow(change.key.size() + checksum.size / 8);

    while (!replaced_.empty() && replaced_.front() < position) replaced_.pop_front();
    const bool goes = change.is_delete || (!replaced_.empty() && replaced_.front() == position);
    if (!goes) balance_ += Pack(checksum);
    if (goes && position.revision <= result_.compact_revision) continue;
    BeginEtcdRow(row, position, change);
    result_.hash = etcd_files::JoinCrc32c(etcd_files::ExtendCrc32c(result_.hash, row), checksum.crc,
                                          checksum.size);
  }
  return Stage::kCheck;
}

CompactionHasher::Stage CompactionHasher::Check(const View& view, Budget& budget) {
  KeyCursor cursor(view, unchecked_, Position::After(result_.revision), /*descending=*/false,
                   budget);
  while (cursor.Next()) {
    if (budget.exhausted()) return stage_;
    const Record* record = cursor.record();
    budget.SpendOnRow(cursor.TakeBytesRead());
    if (record != nullptr) balance_ -= Pack(record->Checksum());
    unchecked_.begin.assign(cursor.key()).push_back('\0');
  }
  if (cursor.interrupted()) return stage_;
  return balance_ == 0 ? Stage::kDone : Stage::kLookUp;
}

}  // namespace bulkhead::applier
