#include "daemons/applier/read/history.h"

#include <algorithm>
#include <cstring>

#include "shared/ipc/events.h"

namespace bulkhead::applier {
namespace {

// A page ends with the revision in which it reaches either bound.
constexpr size_t kPageBytes = 1 << 20;
constexpr size_t kPageChanges = 16384;
// A revision is never split, so one that is larger than this cannot be watched.
constexpr size_t kRevisionBytesMax = 1 << 30;

class HistoryJob : public ReadJob {
 public:
  HistoryJob(KeyRange range, int64_t first_revision, bool with_prev_kv, const Progress& progress)
      : range_(std::move(range)),
        with_prev_kv_(with_prev_kv),
        revision_(progress.revision),
        compact_revision_(progress.compact_revision),
        next_{first_revision, 0},
        page_(sizeof(ipc::HistoryPage), '\0') {}

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (next_.revision < compact_revision_) return Finish(next_.revision);
    ChangeCursor cursor(view, next_, revision_);
    Finder finder(view);
    ValueReader values(view);
    while (cursor.Next()) {
      const Position position = cursor.position();
      const bool full = page_.size() >= kPageBytes || changes_ >= kPageChanges;
      if (full && position.revision != next_.revision) return Finish(position.revision);
      if (page_.size() > kRevisionBytesMax) {
        return Output::Error(absl::ResourceExhaustedError(
            "bulkhead: the events of revision " + std::to_string(position.revision) +
            " exceed 1 GiB; watch a narrower range, or without prev_kv"));
      }
      if (budget.exhausted()) return std::nullopt;
      budget.SpendOnRow(cursor.change().key.size());
      if (range_.Contains(cursor.change().key) && !cursor.change().is_bump()) {
        AddEvent(finder, values, position, cursor.change());
        budget.SpendOnRow(kv_.size());
        if (const size_t bytes = finder.TakeBytesRead()) budget.SpendOnLookup(bytes);
        values.Charge(budget);
      }
      ++changes_;
      next_ = position.Next();
    }
    return Finish(std::max(next_.revision, revision_ + 1));
  }

 private:
  void AddEvent(Finder& finder, ValueReader& values, Position position, const Change& change) {
    kv_.clear();
    prev_kv_.clear();
    bool creates = false;
    if (change.is_delete) {
      AppendDeletedKeyValue(kv_, change.key, position.revision);
    } else {
      const Record& record = change.record;
      if (position.revision == compact_revision_ &&
          finder.ReplacedIn(change.key, position) == compact_revision_) {
        return;  // Compacted, but not yet purged.
      }
      values.Load(record).AppendKeyValue(kv_);
      creates = record.create_revision == record.mod_revision;
    }
    if (with_prev_kv_ && !creates && position.revision > compact_revision_) {
      // A prev_kv is from the revision before, even if the key changed twice in this revision.
      const bool is_at_hand =
          change.replaced.revision != 0 && change.replaced.revision < position.revision;
      const Record* previous = is_at_hand ? &values.ReadPut(change.replaced)
                                          : finder.Find(change.key, {position.revision, 0});
      if (previous != nullptr) values.Load(*previous).AppendKeyValue(prev_kv_);
    }
    ipc::AppendEvent(page_, position.revision, change.is_delete, change.key, kv_, prev_kv_);
  }

  Output Finish(int64_t next_revision) {
    const ipc::HistoryPage header{next_revision, revision_, compact_revision_};
    std::memcpy(page_.data(), &header, sizeof header);
    return Output::Response(std::move(page_));
  }

  const KeyRange range_;
  const bool with_prev_kv_;
  const int64_t revision_;
  const int64_t compact_revision_;
  Position next_;
  size_t changes_ = 0;
  std::string page_;
  std::string kv_;
  std::string prev_kv_;
};

}  // namespace

std::unique_ptr<ReadJob> NewHistoryJob(KeyRange range, int64_t first_revision, bool with_prev_kv,
                                       const Progress& progress) {
  return std::make_unique<HistoryJob>(std::move(range), first_revision, with_prev_kv, progress);
}

}  // namespace bulkhead::applier
