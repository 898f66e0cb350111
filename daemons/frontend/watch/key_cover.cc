#include "daemons/frontend/watch/key_cover.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "shared/base/key_range.h"

namespace bulkhead::frontend {
namespace {

// Whether a range that ends at `end` goes as far as a range that ends at `other`.
bool EndsNoEarlier(std::string_view end, std::string_view other) {
  return end.empty() || (!other.empty() && end >= other);
}

size_t SharedPrefixSize(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

bool KeyCover::Add(std::string_view key, std::string_view range_end) {
  KeyRange range = KeyRange::Of(key, range_end);
  if (range.begin.size() > kKeyBytesMax) range.begin = range.begin.substr(0, kKeyBytesMax);
  if (range.end.size() > kKeyBytesMax)
    range.end = KeyRange::WithPrefix(std::string_view(range.end).substr(0, kKeyBytesMax)).end;

  auto next = ranges_.upper_bound(range.begin);
  if (next != ranges_.begin()) {
    const std::string& end = std::prev(next)->second;
    if (EndsNoEarlier(end, range.end)) return false;
    if (end >= range.begin) range.begin = (--next)->first;
  }
  for (; next != ranges_.end() && (range.end.empty() || next->first <= range.end);
       next = ranges_.erase(next)) {
    if (EndsNoEarlier(next->second, range.end)) range.end = next->second;
  }
  ranges_.emplace_hint(next, std::move(range.begin), std::move(range.end));
  if (ranges_.size() > kRangesMax) Coarsen();
  return true;
}

// Closes half of the spaces between ranges: those whose two sides share the longest prefix. Keys
// are usually paths, so this keeps unrelated directories apart.
void KeyCover::Coarsen() {
  std::vector<size_t> closeness;
  for (auto left = ranges_.begin(), right = std::next(left); right != ranges_.end(); left = right++)
    closeness.push_back(SharedPrefixSize(left->second, right->first));
  std::vector<size_t> sorted = closeness;
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  auto ties_to_close = std::count(middle, sorted.end(), *middle);

  auto left = ranges_.begin();
  for (const size_t shared : closeness) {
    const auto right = std::next(left);
    if (shared > *middle || (shared == *middle && ties_to_close-- > 0)) {
      left->second = std::move(right->second);
      left = std::prev(ranges_.erase(right));
    } else {
      left = right;
    }
  }
}

}  // namespace bulkhead::frontend
