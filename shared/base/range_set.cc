#include "shared/base/range_set.h"

#include <algorithm>
#include <iterator>

namespace bulkhead {

RangeSet::RangeSet(std::vector<KeyRange> ranges) {
  std::ranges::sort(ranges, {}, &KeyRange::begin);
  for (KeyRange& range : ranges) {
    if (range.empty()) continue;
    if (ranges_.empty() || (!ranges_.back().end.empty() && ranges_.back().end < range.begin)) {
      ranges_.push_back(std::move(range));
    } else if (std::string& end = ranges_.back().end;
               !end.empty() && (range.end.empty() || range.end > end)) {
      end = std::move(range.end);
    }
  }
}

bool RangeSet::Covers(std::string_view key, std::string_view range_end) const {
  const auto after = std::ranges::partition_point(
      ranges_, [key](const KeyRange& range) { return range.begin <= key; });
  if (after == ranges_.begin()) return false;
  const KeyRange& range = *std::prev(after);
  if (range.end.empty()) return true;
  return key < range.end && range_end <= range.end && range_end != std::string_view("\0", 1);
}

bool RangeSet::Covers(const RangeSet& other) const {
  return std::ranges::all_of(other.ranges_, [this](const KeyRange& range) {
    return Covers(range.begin, range.end.empty() ? std::string_view("\0", 1) : range.end);
  });
}

}  // namespace bulkhead
