#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>

#include "daemons/applier/read/history.h"

namespace bulkhead::applier {

// The revisions whose events a front end was not sent, and has yet to read as history. Its watchers
// are not at fault, so a compaction meanwhile must not cancel them: a view from before each
// compaction keeps the gap readable.
class EventGap {
 public:
  // Views keep purged rows on disk. A front end that needs more is stuck, and loses its gap.
  static constexpr size_t kViewsMax = 8;

  bool is_open() const { return last_revision_ != 0; }
  void Extend(int64_t last_revision) { last_revision_ = last_revision; }
  // The front end has had every event up to `revision`.
  void OnCaughtUp(int64_t revision) {
    if (revision >= last_revision_) *this = {};
  }

  // Call it while the gap is open, for each compaction, before anything is purged.
  void Keep(HistorySource before_compaction) {
    if (kept_.size() == kViewsMax) kept_.clear();
    kept_.push_back(std::move(before_compaction));
  }
  void DropViews() { kept_.clear(); }
  // Where to read `revision`, or null if the store as it is will do. Drops what is kept for earlier
  // revisions.
  const HistorySource* Seek(int64_t revision) {
    while (!kept_.empty() && kept_.front().revision < revision) kept_.pop_front();
    return kept_.empty() ? nullptr : &kept_.front();
  }

 private:
  int64_t last_revision_ = 0;
  std::deque<HistorySource> kept_;
};

}  // namespace bulkhead::applier
