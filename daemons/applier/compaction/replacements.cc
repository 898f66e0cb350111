#include "daemons/applier/compaction/replacements.h"

#include <algorithm>

namespace bulkhead::applier {

bool Replacements::Prepare(const View& view, Budget& budget) {
  if (prepared_ || written_by_ <= 0) return true;
  Progress progress;
  if (std::string row;
      view.database().Get(Table::kMeta, MetaKey(MetaTag::kProgress), view.snapshot(), row)) {
    view.database().Verify(progress.Decode(row), Table::kMeta);
  }
  for (ChangeCursor cursor(view, next_, replaced_by_); cursor.Next();) {
    if (budget.exhausted()) return false;
    const Change& change = cursor.change();
    budget.SpendOnRow(change.key.size() + change.record.value.size());
    next_ = cursor.position().Next();
    saw_bump_ |= change.is_bump();
    const Position replaced = change.replaced;
    if (looks_up_ || replaced.revision == 0 || replaced.revision > written_by_) continue;
    // The rows of an earlier purge are gone, so they need no place in the list.
    if (cursor.position().revision <= progress.purge.finished) continue;
    listed_.push_back({replaced, cursor.position().revision});
    looks_up_ = listed_.size() > listed_max_;
    if (looks_up_) listed_.clear();
  }
  std::ranges::sort(listed_, {}, &Replacement::record);
  prepared_ = true;
  return true;
}

int64_t Replacements::ReplacedIn(Finder& finder, std::string_view key, Position position) {
  if (looks_up_) return finder.ReplacedIn(key, position);
  while (!listed_.empty() && listed_.front().record < position) listed_.pop_front();
  const bool is_listed = !listed_.empty() && listed_.front().record == position;
  return is_listed ? listed_.front().revision : Finder::kNever;
}

}  // namespace bulkhead::applier
