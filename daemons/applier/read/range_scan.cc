#include "daemons/applier/read/range_scan.h"

#include <algorithm>

#include "daemons/applier/store/coding.h"
#include "proto/etcd/kv.pb.h"
#include "shared/base/check.h"

namespace bulkhead::applier {
namespace {

// For each of the two generations of remembered counts.
constexpr size_t kCountBytesMax = 512 << 10;
constexpr size_t kCountOverheadBytes = 96;
// The most that is prefetched of one page. The rest is read on request.
constexpr size_t kPrefetchBytesMax = 1 << 20;

}  // namespace

void ScanCaches::RememberCount(const KeyRange& range, int64_t revision, int64_t count) {
  const std::lock_guard lock(mutex_);
  if (count_bytes_ > kCountBytesMax) {
    older_counts_ = std::exchange(counts_, {});
    count_bytes_ = 0;
  }
  if (counts_.try_emplace({range.begin, range.end, revision}, count).second) {
    count_bytes_ += kCountOverheadBytes + range.begin.size() + range.end.size();
  }
}

std::optional<int64_t> ScanCaches::RecallCount(const KeyRange& range, int64_t revision) {
  const Counts::key_type key{range.begin, range.end, revision};
  const std::lock_guard lock(mutex_);
  for (const Counts* counts : {&counts_, &older_counts_}) {
    if (const auto found = counts->find(key); found != counts->end()) return found->second;
  }
  return std::nullopt;
}

RangeOptions RangeOptions::Of(const etcdserverpb::RangeRequest& request) {
  using Request = etcdserverpb::RangeRequest;
  static_assert(static_cast<int>(SortBy::kValue) == Request::VALUE);
  const bool known_target = Request::SortTarget_IsValid(request.sort_target());
  RangeOptions options{
      .limit = std::max<int64_t>(request.limit(), 0),
      .sort_by = known_target ? static_cast<SortBy>(request.sort_target()) : SortBy::kKey,
      .descending = request.sort_order() == Request::DESCEND,
      .keys_only = request.keys_only(),
      .count_only = request.count_only(),
      .min_mod = request.min_mod_revision(),
      .max_mod = request.max_mod_revision(),
      .min_create = request.min_create_revision(),
      .max_create = request.max_create_revision()};
  options.sorts_first_keys = request.sort_order() == Request::NONE && !options.has_filters();
  return options;
}

bool RangeOptions::Passes(const Record& record) const {
  return record.mod_revision >= min_mod && (max_mod == 0 || record.mod_revision <= max_mod) &&
         record.create_revision >= min_create &&
         (max_create == 0 || record.create_revision <= max_create);
}

Record RangeOptions::Present(const Record& record) const {
  // etcd answers keys_only from an index that has no leases, unless it must read the values to sort
  // them. So the lease is shown only in that case.
  return keys_only ? record.KeyOnly(sort_by == SortBy::kValue) : record;
}

RangeScan::RangeScan(ScanCaches& caches, KeyRange range, Position at, const RangeOptions& options)
    : caches_(caches), range_(std::move(range)), at_(at), options_(options), unread_(range_) {
  if (!IsPage()) return;
  if (const std::optional<int64_t> count = caches_.RecallCount(range_, at_.revision)) {
    count_ = *count;
    count_known_ = follows_page_ = may_be_prefetched_ = true;
  }
}

void RangeScan::UseKeyCounts(const KeyCountIndex& key_counts, Position now) {
  if (count_known_ || at_ > now || !(options_.count_only || (options_.limit > 0 && !sorts())))
    return;
  std::optional<KeyCountIndex::Cover> cover = key_counts.CoverOf(range_);
  const int64_t read_anyway = options_.count_only ? 0 : options_.limit;
  if (!cover || cover->middle.keys - (now.revision - at_.revision) <= read_anyway) return;
  counting_ = std::make_unique<RangeCount>(range_, at_, *std::move(cover), now);
}

class RangeScan::PrefetchJob : public ReadJob {
 public:
  explicit PrefetchJob(const RangeScan& previous)
      : page_(previous.caches_.prefetch().Add(previous.PageFrom(previous.last_key_ + '\0'))),
        scan_(previous.caches_, {page_->key.begin, page_->key.end}, previous.at_,
              previous.options_) {
    scan_.may_be_prefetched_ = false;
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    const std::lock_guard lock(page_->mutex);
    if (page_->taken) return std::nullopt;
    std::string& rows = page_->rows;
    std::string stored;
    scan_.Step(view, budget, [&](const Record& record) {
      if (rows.size() + record.KeyValueSize() > kPrefetchBytesMax) return false;
      stored.clear();
      record.Encode(stored, /*with_value=*/true);
      for (const std::string_view bytes : {record.key, std::string_view(stored)}) {
        wire::AppendVarint(rows, bytes.size());
        rows.append(bytes);
      }
      return true;
    });
    return std::nullopt;
  }

 private:
  const std::shared_ptr<PagePrefetch::Page> page_;
  RangeScan scan_;
};

std::unique_ptr<ReadJob> RangeScan::NewPrefetchJob() const {
  return follows_page_ && slow_ && more_ ? std::make_unique<PrefetchJob>(*this) : nullptr;
}

PagePrefetch::Key RangeScan::PageFrom(std::string begin) const {
  return {std::move(begin), range_.end, at_.revision, options_.limit, options_.keys_only};
}

bool RangeScan::OfferPrefetched(ValueReader& values, Budget& budget, Sink sink) {
  const std::optional<std::string> rows =
      caches_.prefetch().Take(PageFrom(range_.begin), /*may_wait=*/!budget.is_inline());
  if (!rows) {
    budget.Exhaust();
    return false;
  }
  may_be_prefetched_ = false;
  slow_ |= !rows->empty();
  Record record;
  for (Decoder decoder(*rows); !decoder.empty();) {
    const std::string_view key = decoder.Sized();
    CHECK(record.Decode(key, decoder.Sized()));
    if (!Offer(record, values, sink)) return false;
    unread_.begin.assign(key).push_back('\0');
  }
  if (taken_ == std::min(options_.limit, count_)) {
    more_ = count_ > taken_;
    FinishWalk();
  }
  return true;
}

bool RangeScan::IsPage() const {
  return options_.limit > 0 && !options_.count_only && !sorts() && !options_.descending &&
         !options_.has_filters() && at_.sub == 0;
}

bool RangeScan::Step(const View& view, Budget& budget, Sink sink) {
  slow_ |= !budget.is_inline();
  if (counting_ != nullptr) {
    if (!counting_->Step(view, budget)) return false;
    if (const std::optional<int64_t> count = std::exchange(counting_, nullptr)->count()) {
      count_ = *count;
      count_known_ = true;
      walked_ = options_.count_only;
    }
  }
  ValueReader values(view);
  if (may_be_prefetched_ && !OfferPrefetched(values, budget, sink)) return false;
  if (!walked_) {
    if (!Walk(view, values, budget, sink)) return false;
    FinishWalk();
  }
  return !status_.ok() || (Sort(budget) && YieldSorted(view, values, budget, sink));
}

void RangeScan::SkipValues() {
  if (!values_skipped_from_) values_skipped_from_ = {unread_, taken_, items_yielded_};
}

void RangeScan::Rewind() {
  std::optional<Mark> mark = std::exchange(values_skipped_from_, std::nullopt);
  if (!mark) return;
  items_yielded_ = mark->items_yielded;
  if (sorts()) return;
  unread_ = std::move(mark->unread);
  taken_ = mark->taken;
  walked_ = false;
}

bool RangeScan::Walk(const View& view, ValueReader& values, Budget& budget, Sink sink) {
  const bool descending = options_.descending && !sorts();
  KeyCursor cursor(view, unread_, at_, descending, budget);
  while (cursor.Next()) {
    if (budget.exhausted()) return false;
    const Record* record = cursor.record();
    budget.SpendOnRow(cursor.TakeBytesRead());
    if (record != nullptr) {
      if (!Offer(*record, values, sink)) return false;
      values.Charge(budget);
      if (!count_known_) ++count_;
      const bool nothing_to_learn = count_known_ && more_ && taken_ == options_.limit && !sorts();
      if (nothing_to_learn || !status_.ok()) return true;
    }
    if (descending) {
      unread_.end = cursor.key();
    } else {
      unread_.begin.assign(cursor.key()).push_back('\0');
    }
  }
  if (cursor.interrupted()) budget.Exhaust();
  return !cursor.interrupted();
}

bool RangeScan::Offer(const Record& record, ValueReader& values, Sink sink) {
  if (options_.count_only || !options_.Passes(record)) return true;
  const bool full = options_.limit > 0 && taken_ == options_.limit;
  if (sorts()) {
    if (!more_ || !options_.sorts_first_keys)
      Collect(options_.sort_by == RangeOptions::SortBy::kValue ? values.Load(record) : record);
  } else if (!full && !Yield(record, values, sink)) {
    return false;
  }
  if (full) {
    more_ = true;
  } else if (++taken_ == options_.limit) {
    last_key_ = record.key;
  }
  return true;
}

bool RangeScan::Yield(const Record& record, ValueReader& values, Sink sink) const {
  const Record shown = options_.Present(record);
  return sink(values_skipped_from_ ? shown : values.Load(shown));
}

void RangeScan::FinishWalk() {
  walked_ = true;
  count_known_ = true;
  if (more_ && IsPage()) {
    caches_.RememberCount({last_key_ + '\0', range_.end}, at_.revision, count_ - taken_);
  }
  unsorted_ = items_.size();
}

bool RangeScan::Sort(Budget& budget) {
  const auto before = [this](const SortItem& a, const SortItem& b) { return Before(a, b); };
  for (; unsorted_ > 1; --unsorted_) {
    if (budget.exhausted()) return false;
    std::pop_heap(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(unsorted_), before);
    budget.SpendOnRow(items_[unsorted_ - 1].Bytes());
  }
  return true;
}

void RangeScan::Collect(const Record& record) {
  using SortBy = RangeOptions::SortBy;
  SortItem item{.key = std::string(record.key)};
  if (options_.sort_by == SortBy::kVersion) item.number = record.version;
  if (options_.sort_by == SortBy::kCreate) item.number = record.create_revision;
  if (options_.sort_by == SortBy::kMod) item.number = record.mod_revision;
  if (options_.sort_by == SortBy::kValue) item.value = record.value;

  const auto before = [this](const SortItem& a, const SortItem& b) { return Before(a, b); };
  if (options_.limit > 0 && std::ssize(items_) == options_.limit) {
    if (!Before(item, items_.front())) return;
    std::pop_heap(items_.begin(), items_.end(), before);
    sort_bytes_ -= items_.back().Bytes();
    caches_.RemoveSortBytes(items_.back().Bytes());
    items_.pop_back();
  }
  sort_bytes_ += item.Bytes();
  if (!caches_.AddSortBytes(item.Bytes())) {
    status_ = absl::ResourceExhaustedError(
        "bulkhead: sorting this range would pass the " + std::to_string(caches_.sort_bytes_max()) +
        " bytes of memory that sorts may use; set a limit, narrow the range or sort by key");
  }
  items_.push_back(std::move(item));
  std::push_heap(items_.begin(), items_.end(), before);
}

bool RangeScan::Before(const SortItem& a, const SortItem& b) const {
  const auto order = std::tie(a.number, a.value) <=> std::tie(b.number, b.value);
  if (std::is_eq(order)) return a.key < b.key;
  return std::is_lt(order) != options_.descending;
}

bool RangeScan::YieldSorted(const View& view, ValueReader& values, Budget& budget, Sink sink) {
  Finder finder(view);
  for (; items_yielded_ < items_.size(); ++items_yielded_) {
    if (budget.exhausted()) return false;
    const Record* record = finder.Find(items_[items_yielded_].key, at_);
    view.database().Verify(record != nullptr, Table::kLatest);
    budget.SpendOnLookup(record->key.size() + finder.TakeBytesRead());
    if (!Yield(*record, values, sink)) return false;
    values.Charge(budget);
  }
  return true;
}

}  // namespace bulkhead::applier
