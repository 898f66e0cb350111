#include "daemons/applier/read/range_count.h"

#include <utility>

namespace bulkhead::applier {
namespace {

constexpr int kKeysPerTurn = 256;

}  // namespace

RangeCount::RangeCount(const KeyRange& range, Position at, Tally::Cover cover, Position tallied_at)
    : at_(at),
      tallied_at_(tallied_at),
      tallied_(std::move(cover.middle.range)),
      next_change_(at),
      keys_(cover.middle.keys),
      changes_left_(keys_) {
  auto& [first, last] = ends_;
  first.inside.unread = KeyRange{range.begin, tallied_.begin};
  last.inside.unread = KeyRange{tallied_.end, range.end};
  // An empty string is no bound at an end, so these two ranges could not say that they are empty.
  if (!range.begin.empty()) first.outside.unread = KeyRange{cover.first.range.begin, range.begin};
  if (!range.end.empty()) last.outside.unread = KeyRange{range.end, cover.last.range.end};
  first.stretch = std::move(cover.first);
  last.stretch = std::move(cover.last);
}

bool RangeCount::Step(const View& view, Budget& budget) {
  for (; ends_settled_ < ends_.size(); ++ends_settled_) {
    End& end = ends_[ends_settled_];
    while (end.inside.unread && end.outside.unread) {
      if (budget.exhausted()) return false;
      Advance(end.inside.rows < end.outside.rows ? end.inside : end.outside, view, budget);
    }
    Settle(end);
  }
  if (next_change_ >= tallied_at_) return true;
  ChangeCursor changes(view, next_change_, tallied_at_.revision);
  while (changes.Next() && changes.position() < tallied_at_) {
    if (budget.exhausted()) return false;
    if (--changes_left_ < 0) break;
    const Change& change = changes.change();
    budget.SpendOnRow(change.key.size());
    if (tallied_.Contains(change.key)) keys_ -= change.KeysAdded();
    next_change_ = changes.position().Next();
  }
  return true;
}

void RangeCount::Advance(Part& part, const View& view, Budget& budget) const {
  KeyCursor cursor(view, *part.unread, at_, /*descending=*/false, budget);
  for (int seen = 0; cursor.Next(); ++seen) {
    if (seen == kKeysPerTurn || budget.exhausted()) return;
    const Record* record = cursor.record();
    budget.SpendOnRow(cursor.TakeBytesRead());
    ++part.rows;
    if (record != nullptr) ++part.keys;
    part.unread->begin.assign(cursor.key()).push_back('\0');
  }
  cursor.interrupted() ? budget.Exhaust() : part.unread.reset();
}

void RangeCount::Settle(const End& end) {
  if (!end.inside.unread) {
    keys_ += end.inside.keys;
    return;
  }
  keys_ += end.stretch.keys - end.outside.keys;
  if (&end == &ends_.front()) {
    tallied_.begin = end.stretch.range.begin;
  } else {
    tallied_.end = end.stretch.range.end;
  }
}

}  // namespace bulkhead::applier
