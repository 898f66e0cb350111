#include "daemons/applier/read/range_count.h"

#include <utility>

namespace bulkhead::applier {
namespace {

constexpr int kKeysPerAdvance = 64;

}  // namespace

RangeCount::RangeCount(const KeyRange& range, Position at, KeyCountIndex::Cover cover,
                       Position counted_at)
    : at_(at),
      counted_at_(counted_at),
      whole_buckets_(std::move(cover.middle.range)),
      next_change_(at),
      keys_(cover.middle.keys),
      changes_left_(keys_) {
  auto& [first, last] = ends_;
  first.inside.unread = KeyRange{range.begin, whole_buckets_.begin};
  last.inside.unread = KeyRange{whole_buckets_.end, range.end};
  // An empty bound means "unbounded", so KeyRange cannot express these outside parts when they are
  // empty. Leaving `unread` unset marks them as counted, with no keys.
  if (!range.begin.empty()) first.outside.unread = KeyRange{cover.first.range.begin, range.begin};
  if (!range.end.empty()) last.outside.unread = KeyRange{range.end, cover.last.range.end};
  first.bucket = std::move(cover.first);
  last.bucket = std::move(cover.last);
}

bool RangeCount::Step(const View& view, Budget& budget) {
  for (; ends_counted_ < ends_.size(); ++ends_counted_) {
    End& end = ends_[ends_counted_];
    while (end.inside.unread && end.outside.unread) {
      if (budget.exhausted()) return false;
      Advance(end.inside.rows < end.outside.rows ? end.inside : end.outside, view, budget);
    }
    AddEnd(end);
  }
  if (next_change_ >= counted_at_) return true;
  ChangeCursor changes(view, next_change_, counted_at_.revision);
  while (changes.Next() && changes.position() < counted_at_) {
    if (budget.exhausted()) return false;
    if (--changes_left_ < 0) break;
    const Change& change = changes.change();
    budget.SpendOnRow(change.key.size());
    if (whole_buckets_.Contains(change.key)) keys_ -= change.KeysAdded();
    next_change_ = changes.position().Next();
  }
  return true;
}

void RangeCount::Advance(Part& part, const View& view, Budget& budget) const {
  KeyCursor cursor(view, *part.unread, at_, /*descending=*/false, budget);
  for (int seen = 0; cursor.Next(); ++seen) {
    if (seen == kKeysPerAdvance || budget.exhausted()) return;
    const Record* record = cursor.record();
    budget.SpendOnRow(cursor.TakeBytesRead());
    ++part.rows;
    if (record != nullptr) ++part.keys;
    part.unread->begin.assign(cursor.key()).push_back('\0');
  }
  cursor.interrupted() ? budget.Exhaust() : part.unread.reset();
}

void RangeCount::AddEnd(const End& end) {
  if (!end.inside.unread) {
    keys_ += end.inside.keys;
    return;
  }
  keys_ += end.bucket.keys - end.outside.keys;
  if (&end == &ends_.front()) {
    whole_buckets_.begin = end.bucket.range.begin;
  } else {
    whole_buckets_.end = end.bucket.range.end;
  }
}

}  // namespace bulkhead::applier
