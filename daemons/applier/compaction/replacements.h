#pragma once

#include <deque>

#include "daemons/applier/store/view.h"

namespace bulkhead::applier {

// Tells a reader of the whole history which of its oldest records have been replaced, without a
// lookup for each. It lists them first, from the changes that replaced them. If they are too many
// to list, it looks each up after all.
class Replacements {
 public:
  // About 6 MiB.
  static constexpr size_t kListedMax = 1 << 18;

  // For the records written up to `written_by`, and the changes up to `replaced_by`.
  Replacements(int64_t written_by, int64_t replaced_by, size_t listed_max = kListedMax)
      : written_by_(written_by), replaced_by_(replaced_by), listed_max_(listed_max) {}

  // Call it until it returns true, before anything else.
  bool Prepare(const View& view, Budget& budget);
  // The revision that replaced the put at `position`, or any above `replaced_by` if none up to
  // there did. Positions must not descend from call to call.
  int64_t ReplacedIn(Finder& finder, std::string_view key, Position position);
  // Whether the changes include a bump.
  bool saw_bump() const { return saw_bump_; }

 private:
  struct Replacement {
    Position record;
    int64_t revision = 0;
  };

  const int64_t written_by_;
  const int64_t replaced_by_;
  const size_t listed_max_;
  Position next_;
  bool prepared_ = false;
  bool looks_up_ = false;
  bool saw_bump_ = false;
  std::deque<Replacement> listed_;
};

}  // namespace bulkhead::applier
