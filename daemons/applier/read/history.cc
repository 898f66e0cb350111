#include "daemons/applier/read/history.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "proto/bulkhead/ipc.pb.h"
#include "shared/base/range_set.h"
#include "shared/ipc/events.h"

namespace bulkhead::applier {
namespace {

// A page ends with the revision in which it reaches either bound. If that revision would take it to
// twice the bound, the page ends before that revision, or inside it if it is the page's first.
constexpr size_t kPageBytes = 1 << 20;
constexpr size_t kPageChanges = 16384;

RangeSet ToRangeSet(const google::protobuf::RepeatedPtrField<ipcpb::History::Range>& encoded) {
  std::vector<KeyRange> ranges;
  ranges.reserve(encoded.size());
  for (const ipcpb::History::Range& range : encoded) ranges.push_back({range.begin(), range.end()});
  return RangeSet(std::move(ranges));
}

class HistoryJob : public ReadJob {
 public:
  HistoryJob(const ipcpb::History& request, HistorySource source)
      : keys_(ToRangeSet(request.ranges())),
        prev_kv_keys_(ToRangeSet(request.prev_kv_ranges())),
        source_(std::move(source)),
        first_revision_(request.first_revision()),
        last_revision_(request.last_revision() == 0
                           ? source_.revision
                           : std::min(request.last_revision(), source_.revision)),
        next_{first_revision_, request.first_change()},
        page_(sizeof(ipc::HistoryPage), '\0') {}

  std::optional<Output> Step(const View& given, Budget& budget) override {
    if (first_revision_ < source_.compact_revision) return Finish({first_revision_, 0});
    const View& view = source_.view ? *source_.view : given;
    ChangeCursor cursor(view, next_, last_revision_);
    Finder finder(view);
    ValueReader values(view);
    while (!keys_.ranges().empty() && cursor.Next()) {
      const Position position = cursor.position();
      if (position.revision != next_.revision) {
        if (IsFull(1)) return Finish({position.revision, 0});
        revision_offset_ = page_.size();
      } else if (IsFull(2)) {
        if (position.revision == first_revision_) return Finish(position);
        page_.resize(revision_offset_);
        return Finish({position.revision, 0});
      }
      if (budget.exhausted()) return std::nullopt;
      budget.SpendOnRow(cursor.change().key.size());
      if (keys_.Covers(cursor.change().key, {}) && !cursor.change().is_bump()) {
        AddEvent(finder, values, position, cursor.change());
        budget.SpendOnRow(kv_.size());
        if (const size_t bytes = finder.TakeBytesRead()) budget.SpendOnLookup(bytes);
        values.Charge(budget);
      }
      ++changes_;
      next_ = position.Next();
    }
    return Finish({std::max(first_revision_, last_revision_ + 1), 0});
  }

  size_t HeldBytes() const override { return page_.capacity(); }

 private:
  bool IsFull(size_t times) const {
    return page_.size() >= times * kPageBytes || changes_ >= times * kPageChanges;
  }

  void AddEvent(Finder& finder, ValueReader& values, Position position, const Change& change) {
    kv_.clear();
    prev_kv_.clear();
    bool creates = false;
    if (change.is_delete) {
      AppendDeletedKeyValue(kv_, change.key, position.revision);
    } else {
      const Record& record = change.record;
      if (position.revision == source_.compact_revision &&
          finder.ReplacedIn(change.key, position) == source_.compact_revision) {
        return;  // Compacted, but not yet purged.
      }
      values.Load(record).AppendKeyValue(kv_);
      creates = record.create_revision == record.mod_revision;
    }
    if (!creates && position.revision > source_.compact_revision &&
        prev_kv_keys_.Covers(change.key, {})) {
      // A prev_kv is from the revision before, even if the key changed twice in this revision.
      const bool is_at_hand =
          change.replaced.revision != 0 && change.replaced.revision < position.revision;
      const Record* previous = is_at_hand ? &values.ReadPut(change.replaced)
                                          : finder.Find(change.key, {position.revision, 0});
      if (previous != nullptr) values.Load(*previous).AppendKeyValue(prev_kv_);
    }
    ipc::AppendEvent(page_, position.revision, change.is_delete, change.key, kv_, prev_kv_);
  }

  Output Finish(Position next) {
    const ipc::HistoryPage header{next.revision, next.sub, source_.revision,
                                  source_.compact_revision};
    std::memcpy(page_.data(), &header, sizeof header);
    return Output::Response(std::move(page_));
  }

  const RangeSet keys_;
  const RangeSet prev_kv_keys_;
  const HistorySource source_;
  const int64_t first_revision_;
  const int64_t last_revision_;
  Position next_;
  size_t changes_ = 0;
  std::string page_;
  size_t revision_offset_ = 0;  // Where the events of the revision being read begin in `page_`.
  std::string kv_;
  std::string prev_kv_;
};

}  // namespace

std::unique_ptr<ReadJob> NewHistoryJob(const ipcpb::History& request, HistorySource source) {
  return std::make_unique<HistoryJob>(request, std::move(source));
}

}  // namespace bulkhead::applier
