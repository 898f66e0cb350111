#include "daemons/applier/store/key_count_index.h"

#include <algorithm>
#include <cmath>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/view.h"

namespace bulkhead::applier {
namespace {

// The counts are saved after this many times the largest bucket_keys() of changes.
constexpr int64_t kSaveInterval = 8;
// Two neighbouring buckets are joined once their total falls to bucket_keys() divided by this.
constexpr int64_t kJoinDivisor = 4;
// Smaller buckets would cost more to split than they save.
constexpr int64_t kBucketKeysMin = 64;
// A split that sees more changes than this is tried again.
constexpr size_t kSplitChangeBytesMax = 4 << 20;

std::string RowKey(std::string_view start) { return MetaKey(MetaTag::kKeyCount).append(start); }

}  // namespace

void KeyCountIndex::Load(const std::shared_ptr<Database>& database, const Progress& progress) {
  counts_ = {{"", {}}};
  split_.reset();
  all_saved_ = false;
  may_need_split_ = true;
  unsaved_work_ = 0;
  stale_starts_.clear();
  TableCursor rows(*database, Table::kMeta, KeyRange::WithPrefix(RowKey({})), {});
  for (rows.First(); rows.valid(); rows.Next()) {
    Decoder value(rows.value());
    counts_[std::string(rows.key().substr(1))] = {value.Signed(), true};
    database->Verify(value.ok(), Table::kMeta);
  }
  if (progress.key_counts_revision != 0) {
    const View view(database, Position::After(progress.revision), /*pinned=*/false);
    ChangeCursor changes(view, Position::After(progress.key_counts_revision), progress.revision);
    while (changes.Next()) OnChange(changes.change().key, changes.change().KeysAdded());
  }
  keys_ = static_cast<int64_t>(progress.keys);
  int64_t sum = 0;
  for (const auto& [start, count] : counts_) sum += count.keys;
  if (progress.key_counts_revision != 0 && sum == keys_) return;
  // The index was never saved, as after an import, or does not add up. Start again from one bucket,
  // which background splits will divide.
  for (const auto& [start, count] : counts_) stale_starts_.push_back(start);
  counts_ = {{"", {.keys = keys_}}};
}

// A count reads the keys of two buckets and adds up the buckets between them, so this size keeps
// both parts short.
int64_t KeyCountIndex::bucket_keys() const {
  const auto root = static_cast<int64_t>(std::sqrt(std::max<int64_t>(keys_, 0)));
  return std::min(std::max(root / 2, kBucketKeysMin), bucket_keys_max_);
}

void KeyCountIndex::OnChange(std::string_view key, int keys) {
  ++unsaved_work_;
  if (keys == 0) return;
  Count& count = std::prev(counts_.upper_bound(key))->second;
  count.keys += keys;
  keys_ += keys;
  count.saved = all_saved_ = false;
  may_need_split_ |= count.keys >= 2 * bucket_keys();
  if (!split_ || split_->overflowed || !split_->range.Contains(key)) return;
  wire::AppendVarint(split_->changes, key.size());
  split_->changes.append(key).push_back(keys > 0 ? 1 : 0);
  split_->overflowed = split_->changes.size() > kSplitChangeBytesMax;
}

void KeyCountIndex::Save(Batch& batch, Progress& progress) {
  if (!all_saved_) {
    const bool purge_nears = progress.key_counts_revision < progress.purge.target;
    if (unsaved_work_ < kSaveInterval * bucket_keys_max_ && !purge_nears) return;
    for (const std::string& start : std::exchange(stale_starts_, {})) {
      batch.Delete(Table::kMeta, RowKey(start));
    }
    const int64_t joined_max = bucket_keys() / kJoinDivisor;
    std::string value;
    for (auto each = counts_.begin(); each != counts_.end(); ++each) {
      for (auto next = std::next(each); next != counts_.end(); next = std::next(each)) {
        const int64_t keys = each->second.keys + next->second.keys;
        const bool is_splitting =
            split_ && (each->first == split_->range.begin || next->first == split_->range.begin);
        if (keys > joined_max || is_splitting) break;
        each->second = {.keys = keys};
        batch.Delete(Table::kMeta, RowKey(next->first));
        each = std::prev(counts_.erase(next));
      }
      if (std::exchange(each->second.saved, true)) continue;
      value.clear();
      wire::AppendVarint(value, each->second.keys);
      batch.Put(Table::kMeta, RowKey(each->first), value);
    }
  }
  all_saved_ = true;
  unsaved_work_ = 0;
  progress.key_counts_revision = progress.revision;
}

KeyRange KeyCountIndex::RangeOf(Counts::const_iterator bucket) const {
  const auto next = std::next(bucket);
  return {bucket->first, next == counts_.end() ? std::string() : next->first};
}

std::optional<KeyCountIndex::Cover> KeyCountIndex::CoverOf(const KeyRange& range) const {
  if (counts_.size() < 3 || range.empty()) return std::nullopt;
  const auto first = std::prev(counts_.upper_bound(range.begin));
  const auto last = std::prev(range.end.empty() ? counts_.end() : counts_.lower_bound(range.end));
  if (first == last || std::next(first) == last) return std::nullopt;
  int64_t keys = 0;
  for (auto each = std::next(first); each != last; ++each) keys += each->second.keys;
  return Cover{{RangeOf(first), first->second.keys},
               {{std::next(first)->first, last->first}, keys},
               {RangeOf(last), last->second.keys}};
}

std::optional<KeyRange> KeyCountIndex::BeginSplit() {
  if (split_ || !may_need_split_) return std::nullopt;
  const int64_t full_keys = 2 * bucket_keys();
  const auto full = std::find_if(counts_.begin(), counts_.end(),
                                 [&](const auto& each) { return each.second.keys >= full_keys; });
  may_need_split_ = full != counts_.end();
  if (!may_need_split_) return std::nullopt;
  split_ = Split{.range = RangeOf(full)};
  return split_->range;
}

void KeyCountIndex::FinishSplit(const std::string& at, int64_t keys_before) {
  const std::optional<Split> split = std::exchange(split_, std::nullopt);
  // Only a store that has lost rows leaves nothing to split. Trying again would spin.
  if (at.empty()) may_need_split_ = false;
  if (!split || split->overflowed || at.empty()) return;
  for (Decoder changes(split->changes); !changes.empty();) {
    const bool before = changes.Sized() < at;
    const bool added = changes.BigEndian(1) != 0;
    if (before) keys_before += added ? 1 : -1;
  }
  Count& whole = counts_.find(split->range.begin)->second;
  const Count rest{.keys = whole.keys - keys_before};
  whole = {.keys = keys_before};
  counts_.emplace(at, rest);
  all_saved_ = false;
  unsaved_work_ += bucket_keys();
}

}  // namespace bulkhead::applier
