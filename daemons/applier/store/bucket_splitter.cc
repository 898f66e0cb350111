#include "daemons/applier/store/bucket_splitter.h"

#include <algorithm>

namespace bulkhead::applier {
namespace {

struct SplitStep {
  // A cursor sees the rows as they were when it was made, so it needs no pinned view.
  SplitStep(std::shared_ptr<Database> source, KeyRange range, int64_t bucket_keys)
      : database(std::move(source)), keys_max(bucket_keys) {
    cursor.emplace(*database, Table::kLatest, std::move(range),
                   TableCursor::Options{.fill_cache = false});
  }

  // Finds the key at which to split. Long keys exhaust the budget early, so their buckets hold
  // fewer keys.
  void Run() {
    Budget budget = Budget::Background();
    std::string previous;
    TableCursor& rows = *cursor;
    for (rows.First(); rows.valid(); rows.Next()) {
      if (keys_before == keys_max || budget.exhausted()) {
        const std::string_view key = rows.key();
        const auto differs = std::ranges::mismatch(previous, key).in2;
        at.assign(key.begin(), differs + 1);  // The shortest separator.
        break;
      }
      previous = rows.key();
      budget.SpendOnRow(previous.size() + rows.value().size());
      ++keys_before;
    }
    cursor.reset();
  }

  std::shared_ptr<Database> database;
  std::optional<TableCursor> cursor;
  int64_t keys_max = 0;
  std::string at;
  int64_t keys_before = 0;
};

}  // namespace

void SplitFullBucket(Host& host, Store& store) {
  if (store.suspended()) return;
  std::optional<KeyRange> range = store.key_counts().BeginSplit();
  if (!range) return;
  const auto step = std::make_shared<SplitStep>(store.CommittedDatabase(), *std::move(range),
                                                store.key_counts().bucket_keys());
  host.Run(
      Lane::kScan, [step] { step->Run(); },
      [&store, step] {
        if (step->database != store.database()) return;
        store.key_counts().FinishSplit(step->at, step->keys_before);
      });
}

}  // namespace bulkhead::applier
