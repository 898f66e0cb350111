#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "daemons/applier/read/page_prefetch.h"
#include "daemons/applier/read/range_count.h"
#include "daemons/applier/read/read_job.h"
#include "daemons/applier/store/view.h"

namespace etcdserverpb {
class RangeRequest;
}

namespace bulkhead::applier {

// The state that all range scans share: cached counts, prefetched pages and the memory budget for
// sorting. Any thread may use it.
class ScanCaches {
 public:
  explicit ScanCaches(size_t sort_bytes_max) : sort_bytes_max_(sort_bytes_max) {}

  // A cache of the number of keys that a range had before `revision`, which never changes. Each
  // page of a list stores the count of the remaining range here, for the next page. The oldest
  // counts are dropped.
  void RememberCount(const KeyRange& range, int64_t revision, int64_t count);
  std::optional<int64_t> RecallCount(const KeyRange& range, int64_t revision);

  PagePrefetch& prefetch() { return prefetch_; }

  // Counts memory held for sorting. Returns false if that is now over the bound.
  bool AddSortBytes(size_t bytes) { return (sort_bytes_ += bytes) <= sort_bytes_max_; }
  void RemoveSortBytes(size_t bytes) { sort_bytes_ -= bytes; }
  size_t sort_bytes_max() const { return sort_bytes_max_; }

 private:
  using Counts = absl::flat_hash_map<std::tuple<std::string, std::string, int64_t>, int64_t>;

  const size_t sort_bytes_max_;
  std::atomic<size_t> sort_bytes_ = 0;
  std::mutex mutex_;
  Counts counts_;
  Counts older_counts_;
  size_t count_bytes_ = 0;
  PagePrefetch prefetch_;
};

// A RangeRequest less its keys and revision. The default asks for every key, whole and in order.
struct RangeOptions {
  enum class SortBy : uint8_t { kKey, kVersion, kCreate, kMod, kValue };

  static RangeOptions Of(const etcdserverpb::RangeRequest& request);

  bool has_filters() const { return (min_mod | max_mod | min_create | max_create) != 0; }
  bool Passes(const Record& record) const;
  // The record as the answer shows it.
  Record Present(const Record& record) const;

  int64_t limit = 0;
  SortBy sort_by = SortBy::kKey;
  bool descending = false;
  // As in etcd, a sort target without an order sorts only the first limit + 1 keys.
  bool sorts_first_keys = false;
  bool keys_only = false;
  bool count_only = false;
  int64_t min_mod = 0;
  int64_t max_mod = 0;
  int64_t min_create = 0;
  int64_t max_create = 0;
};

// Yields the answer to one range, in steps. Between steps it holds no cursor, and no memory unless
// it sorts by something other than the key. Every step must read the same state.
class RangeScan {
 public:
  // Returns false to pause, in which case the next step offers the same record again.
  using Sink = absl::FunctionRef<bool(const Record&)>;

  RangeScan(ScanCaches& caches, KeyRange range, Position at, const RangeOptions& options);
  RangeScan(const RangeScan&) = delete;
  RangeScan& operator=(const RangeScan&) = delete;
  ~RangeScan() { caches_.RemoveSortBytes(sort_bytes_); }

  // Call it before the first step. The scan then takes its count from `key_counts`, which is as of
  // `now`, if that is less work than reading every key.
  void UseKeyCounts(const KeyCountIndex& key_counts, Position now);
  // Returns true once it has finished, or failed.
  bool Step(const View& view, Budget& budget, Sink sink);
  // For a sink to call. From its record until Rewind, records may lack their values. Their sizes
  // are still right.
  void SkipValues();
  // After it has finished: yields again the records from the first call of SkipValues on, without
  // counting or sorting again.
  void Rewind();
  // After it has finished: a job that prefetches the next page, or null. Only a slow page that is
  // neither the first of its list nor the last gets such a job.
  std::unique_ptr<ReadJob> NewPrefetchJob() const;

  const absl::Status& status() const { return status_; }
  int64_t count() const { return count_; }
  bool more() const { return more_; }
  size_t sort_bytes() const { return sort_bytes_; }

 private:
  class PrefetchJob;

  // Values stay on disk unless they are what is sorted.
  struct SortItem {
    size_t Bytes() const { return sizeof(SortItem) + value.size() + key.size(); }

    int64_t number = 0;
    std::string value;
    std::string key;
  };

  bool sorts() const { return options_.sort_by != RangeOptions::SortBy::kKey; }
  bool IsPage() const;
  PagePrefetch::Key PageFrom(std::string begin) const;
  // Offers the prefetched records to `sink`. Returns false to pause.
  bool OfferPrefetched(ValueReader& values, Budget& budget, Sink sink);
  bool Walk(const View& view, ValueReader& values, Budget& budget, Sink sink);
  bool Offer(const Record& record, ValueReader& values, Sink sink);
  bool Yield(const Record& record, ValueReader& values, Sink sink) const;
  void FinishWalk();
  void Collect(const Record& record);
  bool Sort(Budget& budget);
  bool Before(const SortItem& a, const SortItem& b) const;
  bool YieldSorted(const View& view, ValueReader& values, Budget& budget, Sink sink);

  ScanCaches& caches_;
  const KeyRange range_;
  const Position at_;
  const RangeOptions options_;

  std::unique_ptr<RangeCount> counting_;
  KeyRange unread_;
  bool walked_ = false;
  bool count_known_ = false;
  bool follows_page_ = false;
  bool may_be_prefetched_ = false;
  bool slow_ = false;  // The scan needed a background thread, or a prefetched page.
  int64_t count_ = 0;
  int64_t taken_ = 0;
  bool more_ = false;
  std::string last_key_;  // Of a full page.
  absl::Status status_;
  struct Mark {
    KeyRange unread;
    int64_t taken = 0;
    size_t items_yielded = 0;
  };
  std::optional<Mark> values_skipped_from_;

  std::vector<SortItem> items_;  // While walking, a heap with the last in order on top.
  size_t unsorted_ = 0;          // After the walk, so many at the front are still a heap.
  size_t items_yielded_ = 0;
  size_t sort_bytes_ = 0;
};

}  // namespace bulkhead::applier
