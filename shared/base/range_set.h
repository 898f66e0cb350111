#pragma once

#include <string_view>
#include <vector>

#include "shared/base/key_range.h"

namespace bulkhead {

// A union of key ranges.
class RangeSet {
 public:
  RangeSet() = default;
  explicit RangeSet(std::vector<KeyRange> ranges);

  // Whether it has all of a request's key and range_end. An inverted range counts as its key.
  bool Covers(std::string_view key, std::string_view range_end) const;
  bool Covers(const RangeSet& other) const;
  const std::vector<KeyRange>& ranges() const { return ranges_; }

 private:
  std::vector<KeyRange> ranges_;  // Ascending, with a gap after each.
};

}  // namespace bulkhead
